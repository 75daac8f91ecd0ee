"""Let a command that is told to stop remove its files and its server first."""

import signal

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def clean_up_on_exit() -> None:
    """A signal that is already ignored, as under nohup, stays ignored."""
    for number in _STOPPING:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _leave)


def _leave(number: int, _: object) -> None:
    for other in _STOPPING:
        signal.signal(other, signal.SIG_IGN)  # a second signal must not interrupt the clean-up
    raise SystemExit(128 + number)
