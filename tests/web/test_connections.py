"""Connections that say nothing, or too little, to either port."""

import http.client
import json
import logging
import re
import socket
import ssl
import sys
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import pytest

import rbnb
from rbnb import server_lifecycle
from rbnb.server.rpc.listen_address import listen_on
from rbnb.web import connections, http_server
from rbnb.wire import transport
from tests import processes
from tests.processes import ServerProcess, until
from tests.web.requests import Client

REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
HALF_A_HELLO = b"\x16\x03\x01\x02\x00\x01"
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HTTP2_SETTINGS = b"\0\0\0\4\0\0\0\0\0" + b"\0\0\0\4\1\0\0\0\0"  # none, and an acknowledgement


@pytest.fixture
def dial():
    with ExitStack() as links:

        def dial(where, data=b"", tls=None, **options):
            port = urlsplit(where if "//" in where else f"//{where}").port
            link = links.enter_context(socket.create_connection(("127.0.0.1", port), 30, **options))
            if tls:
                link = links.enter_context(tls.wrap_socket(link, server_hostname="127.0.0.1"))
            link.sendall(data)
            return link

        yield dial


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.5)


def is_closed(link):
    link.setblocking(False)
    try:
        while link.recv(1 << 16):
            pass
    except (BlockingIOError, ssl.SSLWantReadError):
        return False
    except OSError:
        pass
    return True


def stall_a_post(dial, server):
    """Once the server asks for the body, the request is under way."""
    head = b"POST /api/data/lab HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8\r\n"
    link = dial(server.url, head + b"Expect: 100-continue\r\n\r\n")
    assert link.recv(100).startswith(b"HTTP/1.1 100")
    return link


def finish_the_post(link):
    link.sendall(b'{"x": 7}')
    assert link.recv(100).startswith(b"HTTP/1.1 200")


def test_idle_connections_are_closed_and_busy_ones_kept(impatient, server, web, dial):
    post = stall_a_post(dial, server)
    with web.socket("/api/subscribe?channel=lab/x") as subscription:
        subscription.recv(30)
        idle = [dial(server.url), dial(server.url, REQUEST[:-2]), dial(server.url, REQUEST)]
        assert idle[-1].recv(100).startswith(b"HTTP/1.1 200")
        idle[-1].sendall(b"GET /")  # which ends uvicorn's own wait between two requests
        until(lambda: all(map(is_closed, idle)))
        finish_the_post(post)
        assert json.loads(subscription.recv(30))["rows"][0]["lab/x"] == 7


def test_a_trickle_of_bytes_does_not_renew_the_deadline(impatient, server, dial):
    link = dial(server.url, REQUEST[:-2] + b"Slow: ")
    with pytest.raises(ConnectionError):
        until(lambda: not link.send(b"x"))


def test_idle_connections_are_closed_at_each_stage_of_tls(impatient, pem, dial):
    files = {"certificate": pem / "alone.pem", "key": pem / "alone.key"}
    tls = ssl.create_default_context(cafile=pem / "alone.pem")
    with rbnb.Server(http="127.0.0.1:0", config={"tls": files}) as server:
        idle = [dial(server.url), dial(server.url, HALF_A_HELLO), dial(server.url, tls=tls)]
        until(lambda: all(map(is_closed, idle)))
        last = dial(server.url, HALF_A_HELLO)
        assert Client(server.url, tls=tls).get("/healthz").headers["Date"]
    until(lambda: is_closed(last))


@pytest.mark.parametrize("secure", [False, True])
def test_the_end_of_an_answer_has_longer_to_arrive(impatient, pem, dial, monkeypatch, secure):
    def listen_with_small_buffers(*address):
        listener = listen_on(*address)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        return listener

    def read_late(deadlines):
        link = dial(server.url, REQUEST.replace(b"healthz", large_file), tls)
        with http.client.HTTPResponse(link) as response:
            response.begin()
            for _ in range(deadlines):
                silent = dial(server.url)
                until(partial(is_closed, silent))
            return response.read()

    monkeypatch.setattr(server_lifecycle, "listen_on", listen_with_small_buffers)
    config = {"tls": {"certificate": pem / "alone.pem", "key": pem / "alone.key"}} if secure else {}
    tls = ssl.create_default_context(cafile=pem / "alone.pem") if secure else None
    with rbnb.Server(http="127.0.0.1:0", config=config) as server:
        page = Client(server.url, tls=tls).get("/").content
        large_file = re.search(rb"page/\w+/bokeh/bokeh\.min\.js", page)[0]
        assert len(read_late(1)) > 1_000_000
        monkeypatch.setattr(connections, "FLUSH_SECONDS", 0.1)
        with pytest.raises((OSError, http.client.IncompleteRead)):
            read_late(2)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a second address on loopback")
def test_the_host_with_the_most_idle_connections_loses_its_oldest(server, dial, monkeypatch):
    monkeypatch.setattr(connections, "MAX_IDLE", 4)
    other = dial(server.url, source_address=("127.0.0.2", 0))
    many = [dial(server.url) for _ in range(10)]
    until(lambda: is_closed(many[6]))
    assert [*map(is_closed, many)] == [True] * 7 + [False] * 3
    other.sendall(REQUEST)
    assert other.recv(100).startswith(b"HTTP/1.1 200")


def test_busy_connections_are_bounded_and_never_pushed_out(dial, monkeypatch, caplog):
    monkeypatch.setattr(http_server, "http_connection_limit", lambda: 2)
    with rbnb.Server(http="127.0.0.1:0") as server:
        post = stall_a_post(dial, server)
        with Client(server.url).socket("/api/subscribe?channel=lab/x"):
            refused = dial(server.url)
            until(lambda: is_closed(refused))
            assert "HTTP refuses connections, since it has 2" in caplog.text

        def is_served():
            try:
                return Client(server.url).get("/healthz").status == 200
            except ConnectionError:
                return False

        until(is_served)  # in the place of the WebSocket
        finish_the_post(post)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on open files")
def test_silent_connections_cannot_take_every_descriptor(tmp_path, dial, monkeypatch):
    limited = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *processes.RBNB]
    monkeypatch.setattr(processes, "RBNB", limited)
    with ServerProcess(tmp_path, http="127.0.0.1:0") as server:
        for _ in range(260):
            dial(server.url)
        with rbnb.Source("lab", server.address, timeout=10) as source:
            source.flush({"x": 7})
        last = [dial(server.address) for _ in range(260)][-1]
        until(lambda: is_closed(last), 15)
        assert Client(server.url).get("/api/data/lab/x").status == 200


def test_silent_connections_to_grpc_are_closed_and_idle_clients_kept(dial, monkeypatch):
    monkeypatch.setattr(transport, "HANDSHAKE_SECONDS", 1)
    monkeypatch.setattr(transport, "_SERVER_PING_SECONDS", 1)
    with rbnb.Server() as server, rbnb.Sink(server) as sink:
        before = sink.sources()
        said = b"", HTTP2_PREFACE[:9], HTTP2_PREFACE + HTTP2_SETTINGS
        silent = [dial(server.address, each) for each in said]
        until(lambda: all(map(is_closed, silent)), 15)
        assert sink.sources() == before


def test_an_embedded_server_leaves_its_hosts_access_log_alone(caplog, monkeypatch):
    log = logging.getLogger("uvicorn.access")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", True)
    with caplog.at_level(logging.INFO, log.name), rbnb.Server(http="127.0.0.1:0") as server:
        assert Client(server.url).get("/healthz").status == 200
        assert (log.handlers, log.propagate) == ([caplog.handler], True)
    assert "/healthz" not in caplog.text
