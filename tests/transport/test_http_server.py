import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagemaker_tfs.transport import http_reader, spool
from sagemaker_tfs.transport.pacing import Pacer
from tests.support.http_wire import POST, SEEDS, check_cuts_change_nothing, replies, sent_back

GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("target", "uri", "host"),
    [
        (b"http://y:8080/v1/a%2Fb?c=d", "/v1/a%2Fb?c=d", "y:8080"),
        (b"HTTPS://[::1]/ping", "/ping", "[::1]"),
        (b"http://y", "/", "y"),
        (b"http://y?c", "/?c", "y"),
        (b"//y/ping", "//y/ping", "x"),
    ],
)
def test_an_absolute_target_gives_its_path_and_host(target, uri, host):
    ((_, seen),) = replies(b"GET %b HTTP/1.1\r\nHost: x\r\n\r\n" % target)
    assert (seen["RAW_URI"], seen["HTTP_HOST"]) == (uri, host)
    assert seen["PATH_INFO"] == uri.partition("?")[0]


def test_options_may_ask_about_the_whole_server():
    first, second = replies(b"OPTIONS * HTTP/1.1\r\nHost: x\r\n\r\n" + GET)
    assert first == (200, None) and second[0] == 200


@pytest.mark.parametrize(
    ("head", "status", "words"),
    [
        (b"GET * HTTP/1.1\r\nHost: x", 400, "expected a path"),
        (b"GET ftp://x/a HTTP/1.1\r\nHost: x", 400, "expected a path"),
        (b"GET http://me@x/a HTTP/1.1\r\nHost: x", 400, "expected a path"),
        (b"GET http:///a HTTP/1.1\r\nHost: x", 400, "expected a path"),
        (b"GET x:80 HTTP/1.1\r\nHost: x", 400, "malformed"),
        (b"CONNECT x:80 HTTP/1.1\r\nHost: x:80", 501, "CONNECT"),
        (b"GET / HTTP/2.0\r\nHost: x", 505, "got HTTP/2.0"),
        (b"GET / HTTP/1.1", 400, "got none"),
        (b"GET http://x/ HTTP/1.1", 400, "got none"),
        (b"GET / HTTP/1.1\r\nHost: x\r\nHost: x", 400, "one Host"),
        (b"GET / HTTP/1.0\r\nHost: x\r\nHost:", 400, "one Host"),
        (b"GET / HTTP/1.1\r\nHost: x y", 400, "one Host"),
        (b"GET / HTTP/1.1\r\nHost: x/y", 400, "one Host"),
        (b"GET / HTTP/1.1\r\nHost: x:y", 400, "one Host"),
        (POST + b"Transfer-Encoding: gzip, chunked", 501, "Content-Encoding"),
        (POST + b"Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked", 501, "gzip"),
        (POST + b"Transfer-Encoding: gzip", 400, "Transfer-Encoding"),
        (POST + b"Transfer-Encoding: identity", 400, "Transfer-Encoding"),
        (POST + b"Transfer-Encoding:", 400, "Transfer-Encoding"),
        (POST + b"Transfer-Encoding: chunked, gzip", 400, "Transfer-Encoding"),
        (POST + b"Transfer-Encoding: chunked, chunked", 400, "Transfer-Encoding"),
        (POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5", 400, "Content-Length"),
        (POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked", 400, "Content-Length"),
        (b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked", 400, "HTTP/1.0"),
    ],
)
def test_a_faulty_head_is_refused_and_ends_the_connection(head, status, words):
    before, refused = replies(GET + head + b"\r\n\r\n0\r\n\r\n" + GET)
    assert (before[0], refused[0]) == (200, status) and words in refused[1]["error"]


@pytest.mark.parametrize("host", [b"", b"my_service", b"10.0.0.1:", b"[fe80::1%25eth0]:80"])
def test_every_kind_of_host_is_taken(host):
    assert replies(b"GET / HTTP/1.1\r\nHost: %b\r\n\r\n" % host)[0][0] == 200


def test_a_refused_request_is_not_passed_over():
    """Or the next request's reply would be taken for its own."""
    large = POST + b"Content-Length: 1001\r\n\r\n" + b"x" * 1001
    chunks = CHUNKED + b"3e9\r\n" + b"x" * 1001 + b"\r\n0\r\n\r\n"
    for request in (large, chunks):
        assert [status for status, _ in replies(request + GET)] == [413]


def test_trailers_and_extensions_are_bounded_like_headers():
    for start in (b"0\r\nTrailer: ", b"1;"):
        assert replies(CHUNKED + start + b"x" * 200_000)[0][0] == 431


def test_a_body_does_not_count_towards_the_next_head():
    first = POST + b"Content-Length: 200000\r\n\r\n" + b"x" * 200_000
    found = replies(first + GET[:9], GET[9:], body_limit=200_000)
    assert [status for status, _ in found] == [200, 200]


def test_a_header_keeps_its_last_byte():
    ((_, seen),) = replies(POST + "X-Name: voilà \t\r\n\r\n".encode())
    assert seen["HTTP_X_NAME"].encode("latin-1").decode() == "voilà"


def test_a_length_may_have_leading_zeros():
    ((_, seen),) = replies(POST + b"Content-Length: " + b"0" * 5000 + b"2\r\n\r\nab")
    assert seen["body"] == "ab"


def test_continue_follows_earlier_replies_and_is_not_for_old_clients():
    waiting = POST + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\n"
    data = sent_back(GET + waiting, b"x")
    assert data.count(b" 100 ") == 1 and data.startswith(b"HTTP/1.1 200")
    assert b" 100 " not in sent_back(waiting.replace(b"1.1", b"1.0"), b"x")


def test_an_offer_to_upgrade_is_passed_over():
    offer = b"POST / HTTP/1.0\r\nConnection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 1\r\n\r\nx"
    ((_, seen),) = replies(offer + GET)
    assert (seen["SERVER_PROTOCOL"], seen["body"]) == ("HTTP/1.0", "x")


def test_a_long_chunked_body_goes_through_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "UNCOUNTED", 3 * spool.COPIES)
    request = CHUNKED + b"2\r\nab\r\n2\r\ncd\r\n1\r\ne\r\n0\r\n\r\n"
    assert [seen["body"] for _, seen in replies(request * 2)] == ["abcde"] * 2
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    assert b"503" in (data := sent_back(request)) and b"on disk" in data


def test_a_large_body_is_in_memory_once():
    size, piece = 16 << 20, bytes(1 << 16)
    reader = http_reader.RequestReader(size, None)
    tracemalloc.start()
    try:
        reader.feed(POST + b"Content-Length: %d\r\n\r\n" % size)
        for _ in range(size // len(piece)):
            reader.feed(piece)
        body = reader.complete[0][0]["wsgi.input"].read()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(body) == size and peak < 1.25 * size


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(SEEDS), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 3), st.binary(max_size=3)), max_size=2),
    st.lists(st.integers(0, 300), max_size=8),
)
def test_replies_are_well_formed_wherever_the_bytes_are_cut(requests, edits, cuts):
    data = b"".join(requests)
    for start, length, new in edits:
        data = data[:start] + new + data[start + length :]
    check_cuts_change_nothing(data, cuts)


def test_refusals_are_paced_only_when_they_come_too_fast():
    now, events = [0.0], []
    pacer = Pacer(events.append, lambda: now[0])

    def refuse(client_stays):
        events.clear()
        pacer.refuse(lambda: events.append("sent"), client_stays)
        return list(events)

    assert all(refuse(False) == ["sent"] for _ in range(390))
    for _ in range(1000):
        refuse(True)
    assert refuse(True) == ["sent", 1.0] and refuse(False) == [1.0, "sent"]
    now[0] += 1.1
    assert refuse(False) == ["sent"]


def test_a_loop_that_runs_late_holds_refused_clients_longer():
    now, pauses = [0.0], []

    def sleep_late(seconds):
        pauses.append(seconds)
        now[0] += seconds + 0.1

    pacer = Pacer(sleep_late, lambda: now[0])
    while not pauses:
        pacer.refuse(lambda: None, True)
    assert len(pauses) == 5


def test_the_number_of_headers_is_bounded_even_before_they_end():
    def head(count):
        return POST + b"".join(b"h%d:\r\n" % number for number in range(count - 1))

    assert replies(head(256) + b"\r\n")[0][0] == 200
    for data in (head(257) + b"\r\n", head(1000)):
        ((status, document),) = replies(data)
        assert status == 431 and "256 different headers" in document["error"]
