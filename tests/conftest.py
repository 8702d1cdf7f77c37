"""The fixtures that all tests share: servers, clients, and guards against outside servers."""

import os
import secrets
import signal
import socket
import sys
import weakref
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings

import rbnb
from rbnb.model.limits import DEFAULT_MAX_BYTES
from rbnb.store.archive import disk_space
from rbnb.store.ring import ring
from rbnb.wire import transport
from tests.processes import need
from tools import nats_nodes
from tools.relay import Relay

pytest_plugins = ["tests.certificates", "tests.clocks", "tests.commands", "tests.tiers"]

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=100, **_QUIET)
# pytest --hypothesis-profile=thorough --timeout=0 explores new cases for longer.
settings.register_profile("thorough", max_examples=2000, **_QUIET)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_SLOWEST = (
    *("tests/tools/test_crash_mirror_cluster.py", "tests/test_against_a_list.py"),
    "tests/web/page/",
    *("tests/client/source/test_source.py", "tests/plugins/", "tests/tools/", "tests/cluster/"),
    *("tests/jobs/", "tests/test_node_clients.py", "tests/devices/", "tests/bridge/", "tests/cli/"),
    *("tests/client/", "tests/store/", "tests/mirror/"),
)


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that no core is left to finish one of them alone.

    In `_SLOWEST`, files that mostly wait alternate with files that mostly compute.
    """
    items.sort(key=lambda item: [not item.nodeid.startswith(each) for each in _SLOWEST])


@pytest.fixture
def nowhere():
    """A loopback address that refuses connections, and that nothing else can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_default_server(nowhere, monkeypatch):
    """A test that forgets `server=` must not reach a developer's own, nor use its token."""
    for name in [name for name in os.environ if name.startswith("RBNB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RBNB_SERVER", nowhere)


class Restartable:
    """An embedded server that comes back with the same folder and address."""

    def __init__(self, data, **options):
        self.data = data
        self._options = options
        self.address = "127.0.0.1:0"
        self.for_sinks = self
        self.start()

    def start(self):
        self._server = rbnb.Server(self.data, listen=self.address, **self._options)
        self.address, self.url = self._server.address, self._server.url
        if self.url:
            self._options["http"] = self.url.split("/")[2]

    def stop(self):
        self._server.close()
        if sys.platform == "linux":
            self._keep_port()

    def _keep_port(self):
        """Reserve the port, or another test's server could get it, and this one's waiting clients.

        A server that asks for this port by number can still listen on it.
        """
        held = socket.socket()
        weakref.finalize(self, held.close)
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with suppress(OSError):  # the test has put another server there
            held.bind(("127.0.0.1", int(self.address.rpartition(":")[2])))

    def restart(self):
        self.stop()
        self.start()


class Pair(Restartable):
    """Two servers of a new cluster, which stop and start together. This stands for the first."""

    def __init__(self, folder, nats, replicas, **options):
        self.cluster = {"nats": nats.urls, "name": secrets.token_hex(4), "replicas": replicas}
        options["config"] = {"cluster": self.cluster} | options.get("config", {})
        self.other = self.for_sinks = Restartable(folder / "other", **options)
        self._options, self.data, self.address = options, folder / "data", "127.0.0.1:0"
        super().start()

    def start(self):
        super().start()
        self.other.start()

    def stop(self):
        super().stop()
        self.other.stop()


def pytest_addoption(parser):
    parser.addoption(
        "--replicas",
        type=int,
        default=1,
        help="for the clients' tests on a cluster; with 3, each ring takes half a second to elect",
    )


@pytest.fixture(scope="session")
def nats(tmp_path_factory):
    need(nats_nodes.PROGRAM or "nats-server")
    with nats_nodes.Nodes(tmp_path_factory.mktemp("nats")) as nodes:
        nodes.wait()
        yield nodes


@pytest.fixture
def server(request):
    """An embedded server, or a cluster if the test gives the indirect parameter "cluster"."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'alone')}_server")


@pytest.fixture
def alone_server(tmp_path):
    server = Restartable(tmp_path / "data")
    yield server
    server.stop()


@pytest.fixture
def cluster_server(tmp_path, nats, request):
    pair = Pair(tmp_path, nats, request.config.option.replicas)
    yield pair
    pair.stop()


@pytest.fixture
def sink(server):
    with rbnb.Sink(server.for_sinks) as sink:
        yield sink


@pytest.fixture
def source(server):
    with rbnb.Source("lab", server) as source:
        yield source


@pytest.fixture
def admin(server):
    with rbnb.Admin(server) as admin:
        yield admin


@pytest.fixture
def small_blocks(monkeypatch):
    """Merge and seal after a few frames, so that short tests cross block boundaries."""
    monkeypatch.setattr(ring, "SEAL_BYTES", 200)
    monkeypatch.setattr(ring, "SEAL_BYTES_PER_CHANNEL", 0)
    monkeypatch.setattr(ring, "MAX_TAIL_BLOCKS", 3)


@pytest.fixture
def large_disk(monkeypatch):
    """A ring with no size gets 4 GiB, however much of this machine's disk is free."""
    monkeypatch.setattr(disk_space, "default_max_bytes", lambda free: DEFAULT_MAX_BYTES)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(transport, "LEASE_SECONDS", 1.0)


@pytest.fixture
def relay(server):
    with Relay(server) as relay:
        yield relay
