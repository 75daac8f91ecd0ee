"""Let a command that is told to stop remove its files and its server first."""

import signal

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def clean_up_on_exit() -> None:
    for number in _STOPPING:
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, _leave)


def _leave(number: int, _: object) -> None:
    for other in _STOPPING:
        signal.signal(other, signal.SIG_IGN)  # a second one must not cut the cleaning up short
    raise SystemExit(128 + number)
