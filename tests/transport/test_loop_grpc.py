"""Our gRPC client against grpcio's server, and against frames that grpcio never sends."""

import os
import socket
import struct
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import gevent
import grpc
import hpack
import pytest

from sagemaker_tfs import errors
from sagemaker_tfs.budget import Budget, Reservation
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.transport import http2
from sagemaker_tfs.transport.grpc_client import UNLIMITED_MESSAGES
from sagemaker_tfs.transport.http2 import frame
from sagemaker_tfs.transport.loop_grpc import LoopChannel
from sagemaker_tfs.transport.unix_sockets import Lost, NotSent

SOCKETS = tempfile.TemporaryDirectory(dir="/tmp")  # A socket's path must be short.


def socket_path():
    return f"{SOCKETS.name}/{uuid.uuid4().hex}"


class Peer:
    def __init__(self, *options):
        self.release, self.held, self.seen = threading.Event(), [], []
        self.connections = set()
        self.server = grpc.server(ThreadPoolExecutor(40), options=[*UNLIMITED_MESSAGES, *options])
        methods = {
            name: grpc.unary_unary_rpc_method_handler(getattr(self, name))
            for name in ("echo", "zeros", "fail", "hold", "remaining", "cancel")
        }
        self.server.add_registered_method_handlers("t", methods)
        self.server.add_insecure_port(f"unix:{(path := socket_path())}")
        self.channel = LoopChannel(path)
        self.server.start()

    def call(self, method, message=b"", context=None):
        self.connections.add(self.channel.connect())
        return self.channel.call(f"/t/{method}", message, context or RequestContext(60))

    def echo(self, data, _):
        self.seen.append(data)
        return data

    def zeros(self, data, _):
        return bytes(int(data))

    def fail(self, data, call):
        code, _, details = data.decode().partition(" ")
        call.abort(grpc.StatusCode[code], details)

    def hold(self, data, _):
        self.held.append(data)
        self.release.wait(60)
        return data

    def remaining(self, _, call):
        return b"%f" % call.time_remaining()

    def cancel(self, _, call):
        call.cancel()
        return b""


@pytest.fixture
def peer():
    with ExitStack() as stack:

        def start(*options):
            peer = Peer(*options)
            stack.callback(peer.server.stop, 0)
            stack.callback(peer.release.set)
            stack.callback(peer.channel.close)
            return peer

        yield start


def until(condition):
    with gevent.Timeout(30):
        while not condition():
            gevent.sleep(0.005)


def outcome(work, *arguments):
    try:
        return work(*arguments)
    except errors.ServingError as error:
        return error


def together(work, items):
    return [task.get(timeout=60) for task in [gevent.spawn(work, item) for item in items]]


@pytest.mark.parametrize(
    "options",
    [
        [],
        [("grpc.http2.lookahead_bytes", 100), ("grpc.http2.bdp_probe", 0)],
        [("grpc.max_concurrent_streams", 2)],
        [("grpc.http2.hpack_table_size.encoder", 0), ("grpc.http2.hpack_table_size.decoder", 0)],
        [("grpc.keepalive_time_ms", 5), ("grpc.http2.max_frame_size", 2**20)],
    ],
    ids=["usual", "small windows", "two streams", "no table", "pings"],
)
def test_many_calls_of_every_size_get_their_own_replies(peer, options):
    server = peer(*options)
    assert server.call("echo") == b""
    messages = [os.urandom(size) for size in (1, 16_379, 16_380, 65_531, 130_000, 5_000_000) * 5]
    assert together(lambda message: server.call("echo", message), messages) == messages
    assert len(server.connections) == 1


def test_replies_past_our_windows_arrive_whole(peer):
    server = peer()
    assert [len(server.call("zeros", b"40000000")) for _ in range(2)] == [40_000_000] * 2


def test_statuses_keep_their_code_and_text_as_the_header_table_changes(peer):
    server = peer()
    cases = [("NOT_FOUND", "100% é\n"), ("UNAVAILABLE", "queue"), ("ABORTED", "x" * 20_000)]
    for code, details in (cases + [("INTERNAL", str(number)) for number in range(100)]) * 2:
        error = outcome(server.call, "fail", f"{code} {details}".encode())
        assert (error.code, str(error)) == (code, details) and not isinstance(error, NotSent | Lost)
        assert server.call("echo", b"next") == b"next"
    assert outcome(server.call, "unknown").code == "UNIMPLEMENTED"
    assert outcome(server.call, "cancel").code == "CANCELLED"


@pytest.mark.parametrize("seconds", [50, 200_000, 1e6])
def test_the_server_learns_the_deadline(peer, seconds):
    remaining = float(peer().call("remaining", context=RequestContext(seconds)))
    assert remaining == pytest.approx(seconds, abs=20)


def test_a_deadline_ends_one_call_only(peer):
    server = peer()
    assert outcome(server.call, "hold", b"", RequestContext(0.2)).status == 504
    assert outcome(server.call, "echo", b"late", RequestContext(0)).status == 504
    assert server.call("echo", b"next") == b"next" and len(server.seen) == 1


def test_an_interrupted_call_lingers_until_the_server_has_finished(peer):
    server, context, settled = peer(), RequestContext(60), []
    task = gevent.spawn(server.call, "hold", b"", context)
    until(lambda: server.held)
    task.kill()
    context.when_settled(settled.append, True)
    assert server.call("echo", b"next") == b"next" and not settled
    server.release.set()
    until(lambda: settled)


def test_a_reply_past_the_budget_is_refused_before_it_is_read(peer):
    server, context = peer(), RequestContext(60, memory=Reservation(Budget(10**7)))
    assert outcome(server.call, "zeros", b"50000000", context).status == 413
    assert server.call("echo", b"next") == b"next"


def test_after_goaway_open_calls_finish_and_none_is_lost_or_repeated(peer):
    server = peer(("grpc.max_connection_age_ms", 50))
    held = gevent.spawn(server.call, "hold", b"old")
    count = 0
    with gevent.Timeout(60):
        while len(server.connections) < 4:
            assert server.call("echo", b"%d" % count) == b"%d" % count
            count += 1
    server.release.set()
    assert held.get(timeout=30) == b"old" and len(server.seen) == count


def test_nothing_listens():
    assert isinstance(
        outcome(LoopChannel(socket_path()).call, "/", b"", RequestContext(9)), NotSent
    )


def _read_or_nothing(incoming, size):
    with suppress(ConnectionError):
        return incoming.read(size)


def scripted(*answers):
    """Make one call. Each answer is what the server writes once it has a whole request."""
    listener, answers = socket.create_server(socket_path(), family=socket.AF_UNIX), list(answers)
    listener.settimeout(30)

    def serve():
        while answers:
            with listener.accept()[0] as connection, connection.makefile("rb") as incoming:
                assert incoming.read(len(http2.PREFACE)) == http2.PREFACE
                connection.sendall(frame(http2.SETTINGS, 0, 0, b""))
                while head := _read_or_nothing(incoming, 9):
                    size_and_kind, _, stream = http2.FRAME_HEAD.unpack(head)
                    incoming.read(size_and_kind >> 8)
                    if size_and_kind & 0xFF == http2.DATA:
                        if (answer := answers.pop(0)(stream)) is None:
                            break
                        with suppress(ConnectionError):  # The client may leave at a wrong byte.
                            for byte in answer:  # Frames arrive in pieces.
                                connection.sendall(bytes([byte]))
                                time.sleep(0.0002)

    threading.Thread(target=serve, daemon=True).start()
    channel = LoopChannel(listener.getsockname())
    with listener:
        result = outcome(channel.call, "/t/m", b"", RequestContext(2))
    channel.close()
    return result


def block(**fields):
    pairs = [hpack.NeverIndexedHeaderTuple(k.replace("_", "-"), v) for k, v in fields.items()]
    return hpack.Encoder().encode(pairs)


def reply(stream, message=b"\0\0\0\0\2ok"):
    return frame(http2.DATA, 0, stream, message) + frame(1, 5, stream, block(grpc_status="0"))


def reset(code):
    return lambda stream: frame(http2.RST_STREAM, 0, stream, struct.pack(">I", code))


def goaway(_):
    return frame(http2.GOAWAY, 0, 0, bytes(8))


def test_padding_priority_continuation_and_unknown_frames():
    def answer(stream):
        head, trailers = block(content_type="application/grpc"), block(grpc_status="0")
        return (
            frame(99, 0, 0, b"unknown")
            + frame(http2.HEADERS, 0x2C, stream, b"\2" + bytes(5) + head + bytes(2))
            + frame(http2.DATA, http2.PADDED, stream, b"\3\0\0" + bytes(3))
            + frame(http2.DATA, 0, stream, b"\0\0\2ok")
            + frame(http2.HEADERS, http2.END_STREAM, stream, trailers[:3])
            + frame(http2.CONTINUATION, http2.END_HEADERS, stream, trailers[3:])
        )

    assert scripted(answer) == b"ok"


@pytest.mark.parametrize("refusal", [reset(http2.REFUSED_STREAM), goaway])
def test_only_a_call_that_was_never_processed_is_sent_again(refusal):
    assert scripted(refusal, reply) == b"ok"
    assert isinstance(scripted(refusal, refusal), NotSent)


@pytest.mark.parametrize(
    ("answer", "kind", "status"),
    [
        (lambda _: None, Lost, 503),
        (lambda stream: frame(http2.HEADERS, 5, stream, b"\xff\xff\xff"), Lost, 503),
        (lambda _: frame(http2.WINDOW_UPDATE, 0, 0, b"\1"), Lost, 503),
        (reset(2), errors.ServingError, 500),
        (lambda stream: reply(stream, b"\0\0\0\0\3ok"), errors.ServingError, 500),
        (lambda stream: reply(stream, b"\1\0\0\0\2ok"), errors.ServingError, 500),
        (lambda stream: frame(http2.DATA, 1, stream, b"\0\0\0\0\2ok"), errors.ServingError, 500),
        (lambda _: b"", errors.Expired, 504),
    ],
    ids=["closed", "HPACK", "short", "reset", "cut", "compressed", "no status", "silent"],
)
def test_a_broken_answer_is_an_error_and_is_not_asked_for_again(answer, kind, status):
    error = scripted(answer)
    assert (type(error), error.status) == (kind, status)
