"""What passes through unchanged, and what a gateway must rewrite."""

import gzip

import pytest

from tests.balancer.rig import OK
from warmfleet.balancer.trust import trusting


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PROPFIND"])
def test_every_method_passes_with_its_body(rig, replica, method):
    replica.serve()
    assert rig.fetch(method, body=b"payload").status == 200
    [(head, body)] = replica.requests
    assert (head.line, body) == (f"{method} / HTTP/1.1".encode(), b"payload")


@pytest.mark.parametrize(
    "target",
    [b"/a%2Fb/%7e/../c//d", b"//other/x", b"/?a=1&a=2&b=%20+%zz&", b"/x?", b"/a;b=c", b"/" + b"x" * 20_000],
    ids=lambda target: target[:20].decode(),
)
def test_the_target_passes_unchanged(rig, replica, target):
    rig.send(b"GET %b HTTP/1.1\r\nHost: api\r\n\r\n" % target)
    assert replica.accept().head().line == b"GET %b HTTP/1.1" % target


def test_an_absolute_target_still_goes_to_the_replica(rig, replica):
    rig.begin("GET", f"http://127.0.0.1:{rig.preview_port}/a%2Fb?c")
    assert replica.accept().head().line == b"GET /a%2Fb?c HTTP/1.1"


@pytest.mark.parametrize(
    ("target", "host", "path"),
    [
        ("http://shop.example/a@b?c=http://d", b"shop.example", b"/a@b?c=http://d"),
        ("https://user:word@Shop.example:443//a", b"Shop.example:443", b"//a"),
        ("http://[::1]:81", b"[::1]:81", b"/"),
        ("http://shop.example?a", b"shop.example", b"/?a"),
    ],
)
def test_an_absolute_target_names_the_host(rig, replica, target, host, path):
    rig.begin("GET", target)
    head = replica.accept().head()
    assert head.line == b"GET %b HTTP/1.1" % path
    assert head.values("host") == head.values("x-forwarded-host") == [host]


def test_connect_is_refused(rig, replica):
    assert rig.begin("CONNECT", f"127.0.0.1:{replica.port}").head().status == 501


def test_headers_keep_their_order_case_and_bytes_both_ways(rig, replica):
    headers = [(b"x-Tag", b"1"), (b"Set-Cookie", b"a=1"), (b"x-Tag", b"caf\xe9"), (b"Set-Cookie", b"b=2")]
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    client = rig.send(b"GET / HTTP/1.1\r\nHost: api\r\n%b\r\n" % lines)
    server = replica.accept()
    assert server.head().headers[:5] == [(b"Host", b"api"), *headers]
    server.send(b"HTTP/1.1 302 Over There\r\n%bContent-Length: 0\r\n\r\n" % lines)
    head = client.head()
    assert (head.line, head.headers) == (b"HTTP/1.1 302 Over There", [*headers, (b"Content-Length", b"0")])


def test_hop_by_hop_headers_stop_here(rig, replica):
    hops = ["Connection: X-Hop, Content-Length", "X-Hop: 1", "Keep-Alive: timeout=5", "Proxy-Authorization: x", "TE: x"]
    client = rig.begin("POST", "/", *hops, "Content-Length: 2")
    client.send(b"hi")
    server = replica.accept()
    request = server.head()
    assert server.body(request) == b"hi"
    server.send("\r\n".join(["HTTP/1.1 200 OK", *hops, "Content-Length: 2", "", "ok"]).encode())
    response = client.head()
    assert client.body(response) == b"ok"
    for head in (request, response):
        assert not any(head.values(hop.split(":")[0].lower()) for hop in hops)


def test_the_replica_learns_who_asked(rig, replica):
    claims = ["X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.2", "Forwarded: for=192.0.2.1"]
    rig.begin("GET", "/", *claims, "X-Forwarded-Proto: https", "X-Forwarded-Host: other", "Via: 1.1 edge")
    head = replica.accept().head()
    assert head.values("x-forwarded-for") == [b"192.0.2.1, 192.0.2.2, 127.0.0.1"]
    assert head.values("forwarded") == [b"for=192.0.2.1, for=127.0.0.1;proto=http"]
    assert head.values("x-forwarded-proto") == [b"http"]
    assert head.values("x-forwarded-host") == [b"api"]
    assert head.values("via") == [b"1.1 edge", b"1.1 warmfleet"]


@pytest.mark.parametrize(
    ("trusted", "claims", "seen"),
    [
        ("127.0.0.0/8", ["X-Forwarded-Proto: https", "X-Forwarded-Host: shop"], [b"https", b"shop"]),
        ("127.0.0.1/32", ["X-Forwarded-Proto: https"], [b"https", b"api"]),
        ("127.0.0.1/32", [], [b"http", b"api"]),
        ("10.0.0.0/8", ["X-Forwarded-Proto: https", "X-Forwarded-Host: shop"], [b"http", b"api"]),
    ],
)
def test_only_a_trusted_proxy_says_how_the_client_asked(rig, replica, trusted, claims, seen):
    rig.configure(replica, trusted_proxies=["fd00::/8", trusted])
    rig.begin("GET", "/", "X-Forwarded-For: 10.0.0.1", *claims)
    head = replica.accept().head()
    assert head.values("x-forwarded-proto") + head.values("x-forwarded-host") == seen


def test_an_ipv4_proxy_is_recognized_on_an_ipv6_socket():
    is_trusted = trusting(["10.0.0.0/8"])
    assert [is_trusted(each) for each in ("::ffff:10.1.2.3", "::ffff:11.1.2.3", "::1", None)] == [True, *[False] * 3]


def test_compressed_bodies_pass_unchanged(rig, replica):
    packed = gzip.compress(b"text " * 1000)
    rest = b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(packed), packed)
    client = rig.send(b"POST / HTTP/1.1\r\nHost: api\r\n" + rest)
    server = replica.accept()
    assert server.body(server.head()) == packed
    server.send(b"HTTP/1.1 200 OK\r\n" + rest)
    assert client.body(client.head()) == packed


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304)])
def test_an_answer_without_a_body_keeps_its_length_and_the_connection(rig, replica, method, status):
    client = rig.begin(method)
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.1 %d X\r\nContent-Length: 500\r\n\r\n" % status)
    assert client.head().values("content-length") == [b"500"]
    server.close()
    replica.serve()
    client.send(b"GET / HTTP/1.1\r\nHost: api\r\n\r\n")
    assert client.body(client.head()) == b"1"


def test_a_body_that_ends_with_the_connection_is_chunked_for_the_client(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.0 200 OK\r\n\r\nold style")
    server.close()
    assert client.body(client.head()) == b"old style"


def test_an_http_1_0_client_gets_no_chunks(rig, replica):
    client = rig.send(b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
    assert client.head().headers == [(b"Connection", b"close")]
    assert client.read() == b"ok"


def test_early_hints_and_trailers_reach_the_client(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
    assert client.head().values("link") == [b"</a.css>"]
    body = b"2\r\nok\r\n0\r\nChecksum: 7\r\n\r\n"
    server.send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + body)
    assert client.head().headers == [(b"Transfer-Encoding", b"chunked")]
    assert client.read(len(body)) == body


def test_a_client_that_expects_100_is_told_to_go_on(rig, replica):
    replica.serve()
    client = rig.begin("POST", "/", "Expect: 100-continue", "Content-Length: 2")
    assert client.head().status == 100
    client.send(b"hi")
    assert client.head().status == 200
    assert replica.requests[0][1] == b"hi"


def test_an_offer_of_h2c_is_dropped_and_the_body_kept(rig, replica):
    replica.serve()
    assert rig.fetch("POST", body=b"hi", headers={"Connection": "Upgrade", "Upgrade": "h2c"}).status == 200
    [(head, body)] = replica.requests
    assert (head.values("upgrade"), body) == ([], b"hi")


def test_pipelined_requests_are_answered_in_order(rig, replica):
    replica.serve()
    client = rig.send(b"".join(b"GET /%d HTTP/1.1\r\nHost: api\r\n\r\n" % number for number in range(5)))
    assert [client.body(client.head()) for _ in range(5)] == [b"1"] * 5
    assert [head.line.split()[1] for head, _ in replica.requests] == [b"/%d" % number for number in range(5)]


def test_a_request_with_two_framings_is_refused(rig, replica):
    client = rig.begin("POST", "/", "Content-Length: 5", "Transfer-Encoding: chunked")
    assert client.head().status == 400


def test_what_a_replica_sends_after_its_answer_reaches_no_one(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(OK + b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray")
    assert client.body(client.head()) == b"ok"
    replica.serve()
    assert rig.fetch().text == "1"


@pytest.mark.parametrize(
    "answer",
    [
        b"not http\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 300_000,
        b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    ],
    ids=["garbage", "endless header", "unasked upgrade"],
)
def test_a_wrong_answer_is_502(rig, replica, answer):
    client = rig.begin("POST")
    server = replica.accept()
    server.head()
    server.send(answer)
    assert client.head().status == 502
