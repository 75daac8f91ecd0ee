"""A script's side of one request's messages. This runs in the script's process."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any

from sagemaker_tfs import errors
from sagemaker_tfs.scripts import wire
from sagemaker_tfs.transport.messages import Message

Send = Callable[[int, Message], None]
_QUICK_SECONDS = 0.0002


class Abandoned(BaseException):
    """Nobody waits for the request any more. A script's `except Exception` must not see it."""


class Exchange:
    """A script may call `predict` from several threads. The worker answers in order."""

    def __init__(
        self,
        tag: int,
        request: Message,
        send: Send,
        send_soon: Send,
        new_mailbox: Callable[[], Any],
        lock: AbstractContextManager[Any],
    ) -> None:
        self.tag = tag
        self._request: Message | None = request
        self._send = send
        self._send_soon = send_soon
        self._new_mailbox = new_mailbox
        self._lock = lock
        self._askers: deque[Any] = deque()
        self.deadline: float = request[2]
        self.progressed = 0.0  # when its handler began, or last sent something
        self.greenlet: Any = None  # that runs it, until it has been interrupted
        self.is_abandoned = self.has_ended = False

    def begin(self) -> Message:
        with self._lock:
            request, self._request = self._request, None
            self.progressed = monotonic()
        if request is None:
            raise Abandoned
        return request

    def end(self) -> None:
        self.has_ended, self.greenlet = True, None
        if self.is_abandoned:
            self._send(self.tag, ("ended",))

    def send(self, *message: Any) -> None:
        if self.is_abandoned:
            raise Abandoned
        self.progressed = monotonic()
        self._send(self.tag, message)

    def ask(self, *message: Any) -> Message:
        mailbox = self._new_mailbox()
        with self._lock:
            if self.is_abandoned:
                raise Abandoned
            # A question may wait for other handlers, since its answer would have to. Slow ones
            # do not, so that the model runs while the next one computes. Nor does a chunk.
            since, self.progressed = self.progressed, monotonic()
            is_quick = self.progressed - since < _QUICK_SECONDS and message[0] != "chunk"
            (self._send_soon if is_quick else self._send)(self.tag, message)
            self._askers.append(mailbox)
        answer: Message | None = mailbox.get()
        if answer is None:
            raise Abandoned
        self.progressed = monotonic()
        return answer

    def predict(self, inputs: Any, *target: Any) -> dict[str, Any]:
        if self.has_ended:
            raise RuntimeError(
                "context.predict was called after its request had ended, or in a forked process"
            )
        kind, *answer = self.ask("predict", wire.pack(inputs), *target)
        if kind == "error":
            raise errors.from_status(*answer)
        outputs: dict[str, Any] = wire.unpack(answer[0], writable=True)
        return outputs

    @property
    def has_askers(self) -> bool:
        return bool(self._askers)

    def on_answer(self, message: Message) -> None:
        with self._lock:
            asker = self._askers.popleft() if self._askers else None
        if asker:
            asker.put(message)

    def abandon(self, deadline: float, excused_until: float) -> None:
        """The time up to `excused_until` does not count towards its being stuck."""
        with self._lock:
            self.is_abandoned, self.deadline = True, deadline
            self.progressed = max(self.progressed, excused_until)
            if self._askers:  # it was waiting for the worker, and was not blocked
                self.progressed = monotonic()
            if self._request:  # it still waits for a thread, and now never begins
                self._request, self.has_ended = None, True
        if self.has_ended:
            self._send(self.tag, ("ended",))
        self.wake_askers()

    def wake_askers(self) -> None:
        """Under gevent, only the loop may call this."""
        with self._lock:
            askers, self._askers = self._askers, deque()
        for asker in askers:
            asker.put(None)
