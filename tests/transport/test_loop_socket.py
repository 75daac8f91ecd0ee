import socket

import gevent
import pytest

from sagemaker_tfs.transport.loop_socket import LoopSocket


def test_every_wait_gets_the_whole_timeout():
    """Or a busy kept-alive connection would be cut once its short waits added up."""
    ours, theirs = socket.socketpair()
    connection = LoopSocket(ours)
    connection.settimeout(1)
    with theirs:
        for _ in range(15):
            gevent.spawn_later(0.1, theirs.send, b"x")
            assert connection.recv(1) == b"x"
        with pytest.raises(TimeoutError):
            connection.recv(1)
    connection.close()


def test_an_idle_connection_can_be_read_after_its_peer_has_closed():
    ours, theirs = socket.socketpair()
    connection = LoopSocket(ours)
    with theirs:
        theirs.send(b"a")
        assert connection.recv(9) == b"a"
        gevent.sleep(0.01)
        theirs.send(b"b")
    gevent.sleep(0.01)
    assert [connection.recv(9), connection.recv(9)] == [b"b", b""]
    connection.close()
