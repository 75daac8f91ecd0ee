"""Keep some connections busy, each sending its next request when its reply has come.

`requests` costs more for each call than a small model's server does. So the requests are written
once, as bytes, and one thread reads the replies with llhttp.
"""

import asyncio
import base64
import re
import selectors
import ssl
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from time import perf_counter, thread_time
from typing import cast
from urllib.parse import unquote, urlsplit

import httptools
from requests.utils import requote_uri

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.tools.harness.client import Response
from sagemaker_tfs.tools.harness.latencies import Latencies

REPLY_SECONDS = 120.0  # twice the server's usual deadline
_CONNECT_SECONDS = 10.0
# Server-Timing is slow to parse, so it is sampled. A prime spreads that over the connections.
_TIMED_EVERY = 7
_BUSY_LIMIT = 0.8
_STAGE = re.compile(rb"([\w-]{1,32})\s*;[^,]*?\bdur=(\d+(?:\.\d+)?)")
_MOST_STAGES = 16
Observe = Callable[[int, Response], object]  # takes the index of the body, and the reply


@dataclass
class Step:
    """What happened at one concurrency. Only replies with a 2xx status are timed and counted."""

    connections: int
    seconds: float = 0.0
    latencies: Latencies = field(default_factory=Latencies)
    errors: Counter[str] = field(default_factory=Counter)
    first_error: str = ""
    generator_busy: float = 0.0  # the share of the time in which it was not waiting for replies
    generator_cpu: float = 0.0  # in cores
    _stage_ms: dict[bytes, float] = field(default_factory=dict)
    _timed: int = 0
    _timed_seconds: float = 0.0

    @property
    def rate(self) -> float:
        return self.latencies.count / self.seconds

    @property
    def is_generator_bound(self) -> bool:
        return self.generator_busy > _BUSY_LIMIT

    def add_error(self, kind: str, message: str) -> None:
        self.errors[kind] += 1
        self.first_error = self.first_error or f"{kind}: {message}"

    def add_stages(self, header: bytes, seconds: float) -> None:
        self._timed += 1
        self._timed_seconds += seconds
        for name, milliseconds in _STAGE.findall(header):
            if name in self._stage_ms or len(self._stage_ms) < _MOST_STAGES:
                self._stage_ms[name] = self._stage_ms.get(name, 0) + float(milliseconds)

    def stages(self) -> dict[str, float]:
        """Return mean milliseconds. `other` is what the server did not account for."""
        if not self._stage_ms:
            return {}
        totals = {name.decode(): total for name, total in self._stage_ms.items()}
        totals["other"] = max(1000 * self._timed_seconds - sum(totals.values()), 0)
        return {name: round(total / self._timed, 3) for name, total in totals.items()}


class Generator:
    def __init__(self, url: str, headers: Mapping[str, str], bodies: Sequence[bytes]) -> None:
        parts = urlsplit(requote_uri(url))
        is_secure = parts.scheme == "https"
        self.address = parts.hostname or "", parts.port or (443 if is_secure else 80)
        self.tls = ssl.create_default_context() if is_secure else None
        headers = {"Host": parts.netloc.rpartition("@")[2], **headers}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        query = f"?{parts.query}" if parts.query else ""
        head = f"POST {parts.path or '/'}{query} HTTP/1.1\r\n"
        head += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.requests = [f"{head}Content-Length: {len(b)}\r\n\r\n".encode() + b for b in bodies]

    def for_seconds(self, connections: int, seconds: float) -> Step:
        def numbers() -> Iterator[int]:
            end = perf_counter() + seconds  # from the first request, once all are connected
            yield from range(connections)
            yield from takewhile(lambda _: perf_counter() < end, count(connections))

        return self._run(connections, numbers(), None)

    def for_rounds(self, connections: int, rounds: int, observe: Observe) -> Step:
        """Send the bodies in turn, each of them `rounds` times."""
        return self._run(connections, iter(range(rounds * len(self.requests))), observe)

    def _run(self, connections: int, numbers: Iterator[int], observe: Observe | None) -> Step:
        run, selector = _Run(self, Step(connections), numbers, observe), _TimedSelector()
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:
            runner.run(run.measure(selector))
        return run.step


class _TimedSelector(selectors.DefaultSelector):
    """Measures idle time, which unlike CPU time also shows a generator that lacks a core."""

    idle = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        start = perf_counter()
        ready = super().select(timeout)
        self.idle += perf_counter() - start
        return ready


@dataclass
class _Run:
    generator: Generator
    step: Step
    numbers: Iterator[int]
    observe: Observe | None

    async def measure(self, selector: _TimedSelector) -> None:
        step = self.step
        opened = await asyncio.gather(*(self._connect() for _ in range(step.connections)))
        if not any(opened):
            host, port = self.generator.address
            raise SetupError(f"cannot reach {host}:{port}; is it running? ({step.first_error})")
        start, cpu, idle = perf_counter(), thread_time(), selector.idle
        await asyncio.gather(*map(self._keep_busy, opened))
        step.seconds = perf_counter() - start  # the last replies count, however slow they were
        step.generator_busy = 1 - (selector.idle - idle) / step.seconds
        step.generator_cpu = (thread_time() - cpu) / step.seconds

    async def _connect(self) -> "_Connection | None":
        loop, generator = asyncio.get_running_loop(), self.generator
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                _, connection = await loop.create_connection(
                    lambda: _Connection(self), *generator.address, ssl=generator.tls
                )
        except OSError as error:
            self.step.add_error("no connection", str(error) or "timed out")
            return None
        return connection

    async def _keep_busy(self, connection: "_Connection | None") -> None:
        while connection and (number := next(self.numbers, None)) is not None:
            if await connection.drive(number):
                return
            connection = await self._connect()


class _Connection(asyncio.Protocol):
    def __init__(self, run: _Run) -> None:
        self._run, self._step, self._requests = run, run.step, run.generator.requests
        self._parser = httptools.HttpResponseParser(self)
        self._closed = asyncio.Event()
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._number = self._status = 0
        self._sent = 0.0  # when the request in flight was sent, or 0 if there is none
        self._is_finished = False

    async def drive(self, number: int) -> bool:
        """Send requests until the connection ends. Return whether all have been sent."""
        self._send(number)
        try:
            while not self._closed.is_set():
                try:
                    async with asyncio.timeout(self._sent + REPLY_SECONDS - perf_counter()):
                        await self._closed.wait()
                except TimeoutError:
                    if self._sent and perf_counter() - self._sent >= REPLY_SECONDS:
                        self._fail("no reply", f"none came in {REPLY_SECONDS:g} s")
            self._fail("connection lost", "the server hung up before it had answered")
        finally:
            self._close()
        return self._is_finished

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        is_framed = self._headers.keys() & {b"content-length", b"transfer-encoding"}
        if self._status and not is_framed and not error:  # closing the connection ends the body
            self._count()
        self._closed.set()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None  # it wraps even the exit after Ctrl-C
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail("not HTTP", str(error))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        if self._run.observe or (self._status >= 300 and not self._chunks):
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        if self._status < 200:  # the real reply follows
            self._status = 0
            return
        self._count()
        if not self._parser.should_keep_alive():
            self._close()
        elif (number := next(self._run.numbers, None)) is None:
            self._is_finished = True
            self._close()
        else:
            self._send(number)

    def _send(self, number: int) -> None:
        self._number, self._sent = number, perf_counter()
        self._transport.write(self._requests[number % len(self._requests)])

    def _count(self) -> None:
        if not self._sent:
            return
        seconds, step = perf_counter() - self._sent, self._step
        if not 200 <= self._status < 300:
            step.add_error(f"status {self._status}", self._response().message[:300])
        else:
            step.latencies.add(seconds)
            is_sampled = not self._number % _TIMED_EVERY
            if is_sampled and (timing := self._headers.get(b"server-timing")):
                step.add_stages(timing, seconds)
            if self._run.observe:
                self._run.observe(self._number % len(self._requests), self._response())
        self._headers, self._chunks, self._status, self._sent = {}, [], 0, 0.0

    def _response(self) -> Response:
        content_type = self._headers.get(b"content-type", b"").decode("latin-1")
        return Response(self._status, b"".join(self._chunks), content_type)

    def _fail(self, kind: str, message: str) -> None:
        if self._sent:
            self._step.add_error(kind, message)
        self._sent = 0.0
        self._close()

    def _close(self) -> None:
        self._transport.abort()
        self._closed.set()
