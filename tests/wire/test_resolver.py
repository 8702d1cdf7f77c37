"""Servers by name. Only a stand-in for the system's resolver knows the names, as with mDNS."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rbnb
from rbnb.wire.resolver import Resolver
from tests.processes import until

UNKNOWN = r"the name 'pi\.local' does not resolve on this machine"


class Names(dict):
    """Each name's IP addresses. No lookup leaves this process."""

    def __init__(self, real):
        self._real = real
        self.answering, self.asked = threading.Event(), []
        self.answering.set()

    def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        ips = [host]
        if not flags & socket.AI_NUMERICHOST and host.endswith((".local", ".example")):
            self.asked.append(host)
            self.answering.wait()
            if not (ips := self.get(host)):
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        numeric = family, type, proto, socket.AI_NUMERICHOST
        return [found for ip in ips for found in self._real(ip, port, *numeric)]


@pytest.fixture
def names(monkeypatch):
    names = Names(socket.getaddrinfo)
    monkeypatch.setattr(socket, "getaddrinfo", names.getaddrinfo)
    yield names
    names.answering.set()


def by_name(server, name="pi.local"):
    return f"{name}:{server.address.rpartition(':')[2]}"


def write(server, **options):
    with rbnb.Source("lab", server, **options) as source:
        source.flush({"x": 7})


@pytest.mark.parametrize("ips", [["127.0.0.1"], ["::1", "127.0.0.1"]])
def test_clients_find_what_the_system_finds(names, server, ips):
    names["pi.local"] = ips
    write(by_name(server))
    with (
        rbnb.Plugin("echo", lambda request: None, by_name(server)),
        rbnb.Sink(by_name(server)) as sink,
        sink.subscribe("lab/x", start="oldest") as stream,
    ):
        assert stream.get(timeout=30)["lab/x"].values.tolist() == [7]


def test_a_name_that_does_not_resolve_is_called_that_and_tried_again(names, server, cli):
    error = cli("ls", server=by_name(server)).error
    assert "does not resolve" in error and "rbnb serve" not in error
    with pytest.raises(rbnb.Unavailable, match=UNKNOWN):
        write(by_name(server))
    with rbnb.Sink(by_name(server)) as sink:
        with pytest.raises(rbnb.Unavailable, match=UNKNOWN):
            sink.sources()
        with rbnb.Source("lab", by_name(server), wait=False) as source:
            source.flush({"x": 7})
            names.asked.clear()
            until(lambda: names.asked)
            names["pi.local"] = ["127.0.0.1"]
        assert sink.request("lab/x")["lab/x"].values.tolist() == [7]


def test_a_name_that_no_resolver_can_take():
    with pytest.raises(rbnb.Unavailable, match="not a valid host name"):
        write("pi..local")


@pytest.mark.parametrize("several", [False, True])
def test_a_name_that_has_moved_is_looked_up_again(names, server, nowhere, several):
    names["pi.local"] = ["::1"]
    with rbnb.Sink(f"{nowhere}," * several + by_name(server)) as sink:
        with pytest.raises(rbnb.Unavailable, match="no rbnb server answers"):
            sink.sources()
        names["pi.local"] = ["127.0.0.1"]
        assert sink.sources() == []


def test_of_several_addresses_one_that_does_not_resolve_is_passed_over(names, server):
    with rbnb.Sink(f"pi.local,{server.address}") as sink:
        assert sink.sources() == []


def test_a_silent_resolver_outlasts_neither_a_timeout_nor_close(names, server):
    names.answering.clear()
    with ThreadPoolExecutor() as pool, rbnb.Sink(by_name(server)) as sink:
        waiting = pool.submit(sink.sources)
        until(lambda: names.asked)
        with pytest.raises(rbnb.Timeout, match="did not resolve in time"):
            sink.request("lab/x", timeout=0.05)
        with pytest.raises(rbnb.Timeout):
            sink.call("echo", 1, timeout=0.05)
        sink.close()
        assert isinstance(waiting.exception(30), rbnb.Closed)
    assert names.asked == ["pi.local"]


def test_routes_and_mirrors_find_it_too(names, server, caplog):
    write(server)
    config = {
        "routes": {"field": {"address": by_name(server)}},
        "mirrors": {"copy": {"patterns": ["lab"], "from": by_name(server)}},
    }
    with rbnb.Server(config=config) as home, rbnb.Sink(home) as sink:
        with pytest.raises(rbnb.Unavailable, match=f"route 'field' is down: {UNKNOWN}"):
            sink.request("field:lab/x")
        until(lambda: any("copy" in each and "not resolve" in each for each in caplog.messages))
        names["pi.local"] = ["127.0.0.1"]
        assert sink.request("field:lab/x")["field:lab/x"].values.tolist() == [7]
        with sink.subscribe("lab/x", start="oldest") as stream:
            assert stream.get(timeout=30)["lab/x"].values.tolist() == [7]


def test_a_certificate_must_have_the_name_and_not_its_address(names, pem):
    names["rbnb.example"] = names["pi.local"] = ["127.0.0.1"]

    def serve(name):
        files = {"certificate": pem / f"{name}.pem", "key": pem / f"{name}.key"}
        return rbnb.Server(config={"tls": files})

    with serve("misnamed") as server:
        write(by_name(server, "rbnb.example"), tls=pem / "ca.pem")
    with serve("server") as server, pytest.raises(rbnb.Unavailable, match="not for that name"):
        write(by_name(server), tls=pem / "ca.pem")


def test_a_server_listens_on_a_name_of_the_systems(names):
    with pytest.raises(rbnb.Unavailable, match=UNKNOWN):
        rbnb.Server(listen="pi.local:0")
    names["pi.local"] = ["127.0.0.1"]
    with rbnb.Server(listen="pi.local:0") as server:
        write(by_name(server, "127.0.0.1"))


def test_a_link_local_address_keeps_its_interface(names):
    names["pi.local"] = ["fe80::1%1", "127.0.0.1"]
    target = Resolver().target_of("pi.local:3333").result(30)
    assert target == "ipv6:[fe80::1%251]:3333,[::ffff:127.0.0.1]:3333"
