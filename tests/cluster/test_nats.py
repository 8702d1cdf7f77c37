"""A NATS that is not there, or not as it should be."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import rbnb
from rbnb import server_lifecycle
from rbnb.cluster import jetstream, service
from tests.conftest import Pair, Restartable
from tests.mirror.mirrors import held, write
from tests.processes import run, until
from tests.web.requests import Client
from tools.administration import get_status
from tools.children import ROOT
from tools.nats_nodes import Nodes
from tools.relay import Relay


@pytest.fixture(autouse=True)
def impatient(nats, monkeypatch):
    monkeypatch.setattr(jetstream, "_CONNECT_SECONDS", 0.5)


def test_an_unreachable_nats_is_named_without_its_password(nowhere, tmp_path):
    with pytest.raises(rbnb.Unavailable, match=f"cannot reach NATS at {nowhere}: ") as caught:
        rbnb.Server(tmp_path, cluster=f"nats://me:hunter2/#@{nowhere}")
    assert "hunter2" not in str(caught.value)
    rbnb.Server(tmp_path).close()


def test_a_password_and_tls(tmp_path, pem, strict_python, monkeypatch):
    certificate, key = pem / "server.pem", pem / "server.key"
    options = ["--jetstream", "--user", "me", "--pass", "a/b#c@d,e"]
    with Nodes(
        tmp_path, 1, [*options, "--tls", "--tlscert", certificate, "--tlskey", key]
    ) as nodes:
        nodes.wait()

        def join(password, **more):
            url = nodes.urls.replace("//", f"//me:{password}@")
            return rbnb.Server(config={"cluster": {"nats": url, "replicas": 1, **more}})

        with join("a/b#c@d%2Ce", tls=str(pem / "ca.pem")) as server:
            write(server, range(3))
        with pytest.raises(rbnb.Unavailable, match=r"Authorization|wrong login"):
            join("a", tls=str(pem / "ca.pem"))
        with pytest.raises(rbnb.Unavailable, match="certificate"):
            join("a/b#c@d%2Ce")
        monkeypatch.setenv("SSL_CERT_FILE", str(pem / "ca.pem"))  # as if the system trusted it
        url = nodes.urls.replace("nats://", "tls://me:a/b#c@d%2Ce@")
        rbnb.Server(cluster=url, replicas=1).close()


@pytest.mark.parametrize(
    ("options", "message"), [([], "has no JetStream"), (["--jetstream"], "too few nodes")]
)
def test_one_node(tmp_path, options, message):
    with Nodes(tmp_path, 1, options) as nodes:
        nodes.wait()
        with pytest.raises(rbnb.Error, match=message):
            rbnb.Server(cluster=nodes.urls)


def test_too_few_nodes_for_the_replicas(nats):
    with pytest.raises(rbnb.Unavailable, match=r"too few nodes up, or with room, for 5 replicas"):
        rbnb.Server(config={"cluster": {"nats": nats.urls, "name": "five"}}, replicas=5)


def test_the_servers_of_a_cluster_agree_on_its_replicas(server):
    with pytest.raises(rbnb.InvalidArgument, match="replicas, not 2: give --replicas"):
        rbnb.Server(config={"cluster": server.cluster}, replicas=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "http://x"}, "not such as 'nats://"),
        ({"cluster": "nats://me:12,34@x"}, "^put NATS's login in its first URL"),
        ({"cluster": "nats://me:a@127.0.0.1,b@x"}, "^put NATS's login in its first URL"),
        ({"cluster": ""}, "not such as 'nats://"),
        ({"cluster": "x", "replicas": 0}, "from 1 to 5 replicas"),
        ({"replicas": 3}, "only a cluster has replicas"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rbnb.InvalidArgument, match=message):
        rbnb.Server(**options)


def test_one_server_never_imports_nats(nowhere):
    program = "import rbnb, sys; rbnb.Server().close(); assert 'nats' not in sys.modules"
    assert run([sys.executable, "-c", program], nowhere).returncode == 0


def test_clients_leave_a_server_that_is_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_RECONNECT_SECONDS", 0.1)
    with Nodes(tmp_path, 1) as nodes:
        nodes.wait()
        nodes.address = nodes.urls.removeprefix("nats://")
        with (
            Relay(nodes) as relay,
            rbnb.Server(cluster=relay.address, replicas=1, http="127.0.0.1:0") as first,
            rbnb.Server(cluster=nodes.urls, replicas=1) as second,
            rbnb.Sink(f"{first.address},{second.address}") as sink,
        ):
            streams = [sink.subscribe([f"{name}/x", "lab/x"]) for name in "abcdefgh"]
            relay.cut(refuse=True)
            write(second, [1])
            assert [stream.get(timeout=30)["lab/x"].values[0] for stream in streams] == [1] * 8
            until(lambda: "has lost its link to NATS" in "".join(get_status(first).problems))
            assert Client(first.url).get("/healthz").status == 503
            with rbnb.Sink(first) as own:
                assert len(own.request("_metrics/sinks")) == 1


@pytest.fixture
def lone(tmp_path):
    """A pair on one node. What is written within `unsynced`, the node loses."""

    @contextmanager
    def unsynced():
        shutil.copytree(tmp_path / node.name, tmp_path / "synced")
        yield
        server.stop()
        node.kill()
        shutil.rmtree(tmp_path / node.name)
        (tmp_path / "synced").rename(tmp_path / node.name)
        node.start()
        nodes.wait()

    with Nodes(tmp_path, 1) as nodes:
        nodes.wait()
        (node,), server = nodes.nodes, Pair(tmp_path, nodes, 1)
        server.unsynced = unsynced
        yield server
        server.stop()


def test_a_log_that_has_lost_its_end_is_noticed_also_once_it_has_grown_again(lone):
    write(lone, range(3))
    with lone.unsynced():
        write(lone, [3])
    lone.other.start()
    write(lone.other, [9])  # as many entries as were lost
    Restartable.start(lone)
    for first in (10, 20):
        with pytest.raises(rbnb.Damaged, match="has lost entries of ring 'lab'"):
            held(lone)
        write(lone.other, [first])
    lone.stop()
    (lone.data / "server-id").unlink()
    with rbnb.Server(lone.data) as alone:
        assert held(alone) == [*range(4)]


def test_a_log_that_is_shorter_than_its_copy_takes_no_writer(lone):
    write(lone, range(3))
    with lone.unsynced():
        write(lone, [3])
    lone.start()
    with pytest.raises(rbnb.Damaged, match="has lost entries of ring 'lab'"):
        write(lone, [4])


def test_a_nats_that_was_wiped_under_a_server(server):
    write(server, range(3))
    server_lifecycle._run(server._server._hub.store.directory._log.delete())
    with pytest.raises(rbnb.Damaged, match="has lost entries of the list of rings"):
        held(server)


def test_a_ring_that_nats_has_lost_is_not_taken_for_a_deleted_one(lone):
    with lone.unsynced():
        write(lone, range(3))
    with pytest.raises(rbnb.InvalidArgument, match="rings that NATS has lost, such as 'lab'"):
        lone.start()
    (lone.data / "server-id").unlink()
    with rbnb.Server(lone.data) as alone:
        assert held(alone) == [0, 1, 2]


def test_without_a_quorum_writes_wait(tmp_path):
    with Nodes(tmp_path) as nodes:
        nodes.wait()
        server = Pair(tmp_path, nodes, 3)
        try:
            with rbnb.Source("lab", server) as source:
                source.flush({"x": 0}, time=0)
                source.sync()
                leader = nodes.leaders()[
                    f"{server.cluster['name']}-{server._server._hub.rings['lab'].id}"
                ]
                followers = [node for node in nodes.nodes if node is not leader]
                for node in followers:
                    node.kill()
                source.flush({"x": 1}, time=1)
                with pytest.raises(rbnb.Timeout):
                    source.sync(timeout=1)
                assert source.pending == 1
                followers[0].start()
                source.sync(timeout=90)
            assert held(server.other) == [0, 1]
            # Not by its name, which a node that has just started may not know.
            until(lambda: "of NATS is down or far behind" in "".join(get_status(server).problems))
        finally:
            server.stop()


def test_the_cluster_to_try():
    command = [sys.executable, "-m", "tools.cluster"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as tool:
        try:
            export = next(line for line in tool.stdout if "RBNB_SERVER=" in line)
            first, second = export.strip().partition("=")[2].split(",")
            children = psutil.Process(tool.pid).children()
            write(first, [1])
            assert held(second) == [1]
            assert "replicas: 3, servers: 2" in get_status(first).links[0]
        finally:
            tool.terminate()
    assert (tool.returncode, len(children)) == (0, 5)
    assert not any(child.is_running() for child in children)
