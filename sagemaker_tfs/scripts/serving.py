"""Take the workers' requests, in greenlets or in threads. This runs in the script's process."""

import contextlib
import os
import queue
import socket
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any
from weakref import WeakSet

import gevent
from gevent import monkey

from sagemaker_tfs.scripts.exchange import Abandoned, Exchange, Send
from sagemaker_tfs.scripts.handlers import Handlers
from sagemaker_tfs.scripts.heartbeat import Heartbeat
from sagemaker_tfs.scripts.link import Link, Mailbox
from sagemaker_tfs.transport.loop_socket import READABLE
from sagemaker_tfs.transport.messages import Message, Peer

_TICK_SECONDS = 0.25
_NO_LOCK = contextlib.nullcontext()
_thread_id, _new_thread_lock = monkey.get_original("_thread", ["get_ident", "allocate_lock"])
_LOOP_THREAD = _thread_id()


class Server(ABC):
    def __init__(self, handlers: Handlers, heartbeat: Heartbeat, most_stuck: int) -> None:
        self.handlers = handlers
        self.heartbeat = heartbeat
        self.running: set[Exchange] = set()
        self._most_stuck = most_stuck

    @abstractmethod
    def accept_for_ever(self, listener: socket.socket) -> None: ...

    @abstractmethod
    def start(self, worker: "Worker", tag: int, request: Message) -> None: ...

    def serve(self, listener: socket.socket) -> None:
        self.heartbeat.beat()
        os.register_at_fork(after_in_child=self.leave_to_parent)
        # Under gevent, threads are greenlets.
        threading.Thread(target=self._tick_for_ever, daemon=True).start()
        self.accept_for_ever(listener)

    def leave_to_parent(self) -> None:
        """A process that a handler forks, as multiprocessing does, must not speak on the links."""
        for exchange in self.running:
            exchange.has_ended = True

    def run(self, worker: "Worker", exchange: Exchange) -> None:
        self.heartbeat.beat()
        try:
            self.handlers.invoke(exchange)
        except Abandoned:
            pass
        finally:
            self.running.discard(exchange)
            worker.exchanges.pop(exchange.tag, None)
            exchange.end()
            self.heartbeat.beat()

    def tick(self) -> None:
        self.heartbeat.beat()
        stuck = sorted(e.progressed for e in self.abandoned())
        too_many = len(stuck) >= self._most_stuck
        self.heartbeat.stuck_since(stuck[self._most_stuck - 1] if too_many else None)

    def abandoned(self) -> list[Exchange]:
        return [e for e in self.running.copy() if e.is_abandoned and not e.has_ended]

    def _tick_for_ever(self) -> None:
        process = os.getpid()
        while os.getpid() == process:
            self.tick()
            time.sleep(_TICK_SECONDS)


class Worker:
    """What comes on one connection."""

    send: Send
    send_soon: Send

    def __init__(self, server: Server) -> None:
        self._server = server
        self.exchanges: dict[int, Exchange] = {}

    def admits(self, tag: int, size: int) -> bool:
        return True

    def on_message(self, tag: int, message: Message) -> None:
        kind = message[0]
        if kind == "invoke":
            self._server.start(self, tag, message)
        elif kind == "probe":
            wanted = sum(not exchange.is_abandoned for exchange in self._server.running.copy())
            self.send(tag, (self._server.handlers.names, wanted))
        elif exchange := self.exchanges.get(tag):
            if kind == "cancel":
                exchange.abandon(*message[1:])
            else:
                self._server.heartbeat.beat()
                exchange.on_answer(message)
        elif kind == "cancel":
            self.send(tag, ("ended",))

    def on_closed(self) -> None:
        for exchange in list(self.exchanges.values()):
            exchange.abandon(exchange.deadline, monotonic())


class _LoopExchange(Exchange):
    greenlet_loop: Any

    def predict(self, inputs: Any, *target: Any) -> dict[str, Any]:
        """Only the loop's thread may use the link, and gevent's thread pool has others."""
        if _thread_id() == _LOOP_THREAD:
            return Exchange.predict(self, inputs, *target)
        outcome: list[Any] = []
        (done := _new_thread_lock()).acquire()

        def on_loop() -> None:
            try:
                outcome.append(Exchange.predict(self, inputs, *target))
            except BaseException as error:
                outcome.append(error)
            done.release()

        self.greenlet_loop.run_callback_threadsafe(gevent.spawn, on_loop)
        done.acquire()
        if isinstance(result := outcome.pop(), BaseException):
            raise result
        return result  # type: ignore[no-any-return]


class GreenletServer(Server):
    def __init__(self, handlers: Handlers, heartbeat: Heartbeat, most_stuck: int) -> None:
        super().__init__(handlers, heartbeat, most_stuck)
        self._loop = _LoopExchange.greenlet_loop = gevent.get_hub().loop
        self._idle: list[Mailbox] = []  # of greenlets, which keep a script's thread-local state
        self._failures = Mailbox()
        self._links: WeakSet[Link] = WeakSet()

    def accept_for_ever(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._acceptable = self._loop.io(listener.fileno(), READABLE)
        self._acceptable.start(self._accept, listener)
        raise self._failures.get()

    def leave_to_parent(self) -> None:
        """The child has a copy of the loop, which would take its parent's requests."""
        super().leave_to_parent()
        self._acceptable.stop()
        for link in self._links:
            link.let_go()

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection = listener.accept()[0]
        except (BlockingIOError, ConnectionError):
            return
        except OSError as error:  # such as a script's leak of descriptors, which a restart mends
            self._failures.put(error)
            return
        worker = Worker(self)
        self._links.add(link := Link(connection, worker))
        worker.send, worker.send_soon = link.send_tagged, link.send_soon

    def start(self, worker: Worker, tag: int, request: Message) -> None:
        exchange = _LoopExchange(tag, request, worker.send, worker.send_soon, Mailbox, _NO_LOCK)
        worker.exchanges[tag] = exchange
        self.running.add(exchange)
        if self._idle:
            self._idle.pop().put((worker, exchange))
        else:
            gevent.spawn(self._work, [(worker, exchange)])

    def tick(self) -> None:
        # Not as soon as the client leaves: a handler may be filling something that others share.
        now = monotonic()
        for exchange in self.abandoned():
            if exchange.greenlet and exchange.deadline <= now:
                # If another handler held the loop past this deadline, that is not this one's fault.
                exchange.progressed += now - exchange.deadline
                self._loop.run_callback(_interrupt, exchange)
        super().tick()

    def _work(self, first: list[tuple[Worker, Exchange]]) -> None:
        mailbox, current = Mailbox(), gevent.getcurrent()
        mailbox.put(first.pop())  # gevent keeps a greenlet's arguments for as long as it runs.
        try:
            while True:
                worker, exchange = mailbox.get()
                exchange.greenlet = current
                self.run(worker, exchange)
                if exchange.has_askers:  # greenlets that the handler left behind
                    self._loop.run_callback(exchange.wake_askers)
                self._idle.append(mailbox)
        finally:
            with contextlib.suppress(ValueError):
                self._idle.remove(mailbox)


def _interrupt(exchange: Exchange) -> None:
    greenlet, exchange.greenlet = exchange.greenlet, None
    if greenlet:
        greenlet.throw(Abandoned())


class ThreadServer(Server):
    def __init__(
        self, handlers: Handlers, heartbeat: Heartbeat, most_stuck: int, threads: int
    ) -> None:
        super().__init__(handlers, heartbeat, min(most_stuck, threads))
        # Fixed threads, so that a script keeps its thread-local state between requests.
        self._pool = ThreadPoolExecutor(threads)

    def accept_for_ever(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._read, args=listener.accept()[:1], daemon=True).start()

    def start(self, worker: Worker, tag: int, request: Message) -> None:
        lock = threading.Lock()
        exchange = Exchange(tag, request, worker.send, worker.send_soon, queue.SimpleQueue, lock)
        worker.exchanges[tag] = exchange
        self.running.add(exchange)
        self._pool.submit(self._work, worker, exchange)

    def _work(self, worker: Worker, exchange: Exchange) -> None:
        self.run(worker, exchange)
        exchange.wake_askers()  # threads that the handler left behind

    def _read(self, connection: socket.socket) -> None:
        peer, worker, lock = Peer(connection), Worker(self), threading.Lock()

        def send(tag: int, message: tuple[Any, ...]) -> None:
            with lock, contextlib.suppress(OSError):  # the reading side reports it
                peer.send_tagged(tag, message)

        worker.send = worker.send_soon = send
        with contextlib.suppress(OSError):
            while True:
                worker.on_message(*peer.receive_tagged())
        with lock:
            connection.close()
        worker.on_closed()
