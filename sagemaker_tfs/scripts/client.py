"""A worker's side of its exchanges with scripts."""

import itertools
import math
import socket
from collections.abc import Callable, Generator
from contextlib import suppress
from time import monotonic
from typing import Any

import gevent

from sagemaker_tfs import errors
from sagemaker_tfs.inference.context import DECODE, ENCODE, MODEL, RequestContext
from sagemaker_tfs.scripts.heartbeat import Heartbeat
from sagemaker_tfs.scripts.link import Link, Mailbox
from sagemaker_tfs.state.table import ScriptAddress
from sagemaker_tfs.transport.messages import Message

Predict = Callable[..., dict[str, Any]]
_LAST = frozenset(("reply", "end", "error", "handover", "lost"))  # the handlers have returned
_REPORT_SECONDS = 0.5
_MESSAGE_COPIES = 2  # as it came over the socket, and parsed


class Exchange:
    """One request's messages."""

    def __init__(
        self, process: "_Process", tag: int, context: RequestContext, predict: Predict, stage: int
    ) -> None:
        self._process = process
        self._tag = tag
        self._context = context
        self._predict = predict
        self.stage = stage  # as which the script's time counts
        self.opened = context.mark
        self.wanted_until = math.inf  # until it is abandoned
        self._last = ""  # the kind of the latest message received
        self.mailbox = Mailbox()
        self.settle: Callable[[], None] | None = None  # set while the handler outlasts its request

    def send(self, *message: Any) -> None:
        self._last = "sent"
        self._process.link.send_soon(self._tag, message)

    def invoke(self, fields: list[object], body: bytes) -> Message:
        self._context.is_in_script = True
        self.send("invoke", fields, self._context.deadline, body)
        return self.receive()

    def receive(self) -> Message:
        """Return the script's next message, serving its calls of `context.predict` meanwhile."""
        while True:
            try:
                message = self.mailbox.get()
            finally:
                self._context.lap(self.stage)
            kind = self._last = message[0]
            if kind in ("error", "lost", "refused"):
                raise errors.from_status(*message[1:])
            if kind != "predict":
                return message  # type: ignore[no-any-return]
            self._serve_predict(message)
            del message

    def chunks(self) -> Generator[bytes, None, None]:
        try:
            while (message := self.receive())[0] == "chunk":
                yield message[1]
                self._context.lap(ENCODE)  # the client's time is not the script's
                if message[2]:
                    self.send("more")
                del message
        finally:
            self.close()

    def admits(self, size: int) -> bool:
        try:
            self._context.reserve(_MESSAGE_COPIES * size, "what the inference script sent back")
        except errors.ServingError as error:
            self.mailbox.put(("refused", error.status, str(error)))
            return False
        return True

    def close(self) -> None:
        """A handler that has not returned keeps the request's slot until it does."""
        process, last = self._process, self._last
        if self.settle or self._tag not in process.exchanges:
            return
        has_ended = not last or last in _LAST
        if not has_ended:
            # With no grace of its own, a handler has until its deadline.
            until, grace = self._context.deadline, process.grace
            self.wanted_until = until = min(until, monotonic() + grace) if grace else until
            self.send("cancel", until, until - grace if grace else 0.0)
        if has_ended or last == "forward":  # between the two handlers, none of its code runs
            del process.exchanges[self._tag]
            self._context.is_in_script = False
        else:
            self.settle = self._context.retain()

    def _serve_predict(self, message: Message) -> None:
        # A handler may call the model any number of times, and holds one call's memory at once.
        charged = self._context.memory.charged
        try:
            outputs = self._predict(*message[1:])
        except errors.ModelFault as fault:
            self.send("error", 500, str(fault.as_ours()))
        except errors.ServingError as error:
            self.send("error", error.status, str(error))
        else:
            self.send("arrays", outputs)
        self._context.memory.charged = charged


class _Process:
    """The link to one of a script's processes, and the exchanges on it."""

    def __init__(self, path: str, forget: Callable[[str], object], grace: float | None) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)  # a local socket connects at once or not at all
            connection.connect(path)
            self.link = Link(connection, self)
        self._path = path
        self._forget = forget
        self.grace = grace
        self.exchanges: dict[int, Exchange] = {}
        self._heartbeat: Heartbeat | None = None

    def report(self, worker: int) -> None:
        """A blocked process cannot hear that clients have left, so its supervisor is told.

        Only a request from before the process's last sign of life can be what holds it.
        """
        self._heartbeat = heartbeat = self._heartbeat or Heartbeat(self._path)
        beat = heartbeat.last_beat
        suspects = (e.wanted_until for e in self.exchanges.values() if e.opened <= beat)
        heartbeat.wanted_until(worker, max(suspects, default=0.0))

    def admits(self, tag: int, size: int) -> bool:
        exchange = self.exchanges.get(tag)
        return exchange is not None and not exchange.settle and exchange.admits(size)

    def on_message(self, tag: int, message: Message) -> None:
        if (exchange := self.exchanges.get(tag)) is None:
            return
        if not exchange.settle:
            exchange.mailbox.put(message)
        elif message[0] == "ended":
            del self.exchanges[tag]
            exchange.settle()

    def on_closed(self) -> None:
        self._forget(self._path)
        self._heartbeat = None  # it holds a descriptor, and this object is in a cycle with its link
        lost = "lost", 503, "the inference script's process died while it had this request"
        exchanges, self.exchanges = self.exchanges, {}
        for exchange in exchanges.values():
            if exchange.settle:
                exchange.settle()
            else:
                exchange.mailbox.put(lost)


class ScriptClient:
    """A link lasts as long as its process, so nothing here depends on the model table."""

    def __init__(self, worker: int = 0, grace: float | None = None) -> None:
        """`grace` is how long a handler may outlast its client, if less than the deadline."""
        self._worker = worker
        self._grace = grace
        self._reporter: gevent.Greenlet | None = None
        self._processes: dict[str, _Process] = {}
        self._tags = itertools.count(1)
        # The app sets this. It gives the REST and gRPC ports at which scripts call this worker.
        self.proxy_ports: Callable[[], tuple[int, int]]

    def open(self, script: ScriptAddress, context: RequestContext, predict: Predict) -> Exchange:
        paths = script.sockets
        for path in self._ranked(paths) if len(paths) > 1 else paths:
            if (process := self._processes.get(path)) is None:
                try:
                    process = self._processes[path] = _Process(
                        path, self._processes.pop, self._grace
                    )
                except OSError:
                    continue
                if self._grace and not self._reporter:
                    self._reporter = gevent.spawn(self._report)
            tag = next(self._tags)
            stage = MODEL if script.has_handler else DECODE
            exchange = process.exchanges[tag] = Exchange(process, tag, context, predict, stage)
            return exchange
        raise errors.Unavailable("the inference script's process is down and is being restarted")

    def _report(self) -> None:
        while self._processes:
            for process in self._processes.values():
                with suppress(OSError):  # it is being replaced
                    process.report(self._worker)
            gevent.sleep(_REPORT_SECONDS)

    def _ranked(self, paths: tuple[str, ...]) -> list[str]:
        """A worker sees only its own requests, so each begins with a different process."""
        first = self._worker % len(paths)
        return sorted(paths[first:] + paths[:first], key=self._load)

    def _load(self, path: str) -> int:
        process = self._processes.get(path)
        return len(process.exchanges) if process else 0
