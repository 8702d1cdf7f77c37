"""The relay does to a link what the crash harness counts on."""

import socket
from types import SimpleNamespace

import pytest

from tools.relay import Relay


def connect(relay):
    host, port = relay.address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


@pytest.fixture
def link():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        target = SimpleNamespace(address=f"127.0.0.1:{listener.getsockname()[1]}")
        with Relay(target) as relay, connect(relay) as client, listener.accept()[0] as server:
            client.sendall(b"?")
            assert server.recv(1) == b"?"
            yield relay, client, server


def test_a_stall_holds_bytes_until_it_ends(link):
    relay, client, server = link
    relay.stall()
    client.sendall(b"late")
    server.settimeout(0.1)
    with pytest.raises(TimeoutError):
        server.recv(4)
    relay.resume()
    server.settimeout(30)
    assert server.recv(4) == b"late"


def test_a_server_with_no_address_is_not_reached():
    with Relay(SimpleNamespace(address="")) as relay, connect(relay) as client:
        assert client.recv(1) == b""
