"""Workers connect to one server, and are reached through all."""

import math
import threading

import numpy as np
import pytest

import rbnb
from tests.mirror.mirrors import write
from tests.plugins.handlers import double
from tests.processes import until
from tests.server.routing.test_routes import values
from tests.tokens import secret, tokens


def echo(server, name="echo"):
    return rbnb.Plugin(name, None, server, on_call=lambda call: call.payload)


def test_calls(server, sink):
    with echo(server) as far:
        large = bytes(range(256)) * 20_000
        assert [sink.call("echo", each) for each in (1, large, None)] == [1, large, None]
        assert sink.call(far.address, 2) == 2
        with echo(server.other) as near:
            assert sink.call_all("echo", 3) == {far.address: 3, near.address: 3}
            (info,) = sink.services()
            assert {worker.address for worker in info.workers} == {far.address, near.address}
    for call in (sink.call, sink.call_all):
        with pytest.raises(rbnb.NoResponse, match="no worker serves 'echo'"):
            call("echo")


def test_a_failure_and_a_timeout_cross_servers(server, sink):
    cancelled = threading.Event()

    def handle(call):
        if call.payload == "wait":
            until(lambda: call.cancelled)
            cancelled.set()
        raise ValueError("no such valve")

    with rbnb.Plugin("valve", None, server, on_call=handle):
        with pytest.raises(rbnb.PluginError, match="no such valve"):
            sink.call("valve")
        with pytest.raises(rbnb.Timeout):
            sink.call("valve", "wait", timeout=0.2)
        assert cancelled.wait(30)


def test_a_chain_goes_back_and_forth_between_servers(server, sink):
    write(server, range(5))
    with rbnb.Plugin("a", double, server), rbnb.Plugin("b", double, server.other):
        names = ["a/b/a/lab/x", "lab/x", "b/a/lab/*"]
        found = values(sink.request(names, last=2))
        assert [*found.items()] == [
            ("a/b/a/lab/x", [24, 32]),
            ("lab/x", [3, 4]),
            ("b/a/lab/x", [12, 16]),
        ]
        assert sink.overview("a/lab/x", last=math.inf)["a/lab/x"].count.sum() == 5
        assert [info.name for info in sink.channels(["a/lab/*", "lab/x"])] == ["a/lab/x", "lab/x"]
        with pytest.raises(rbnb.InvalidArgument, match="computed on request"):
            sink.subscribe("a/lab/x")


def test_a_large_answer(server, sink):
    with rbnb.Source("lab", server.other) as source:
        source.flush({"x": np.arange(1e6)}, rate=1000, time=0)
    with rbnb.Plugin("a", double, server):
        found = sink.request("a/lab/x", last=math.inf)["a/lab/x"].values
    np.testing.assert_array_equal(found, 2 * np.arange(1e6))


def test_a_loop_across_servers_is_refused(server, sink):
    write(server, range(5))
    with (
        rbnb.Plugin("a", lambda request: request.fetch("b/lab/x"), server),
        rbnb.Plugin("b", lambda request: request.fetch("a/lab/x"), server.other),
        pytest.raises(rbnb.InvalidArgument, match="may be a loop"),
    ):
        sink.request("a/lab/x")


def test_sources_and_plugins_share_their_names_across_servers(server):
    write(server, [1])
    with pytest.raises(rbnb.InvalidArgument, match="would hide the source"):
        rbnb.Plugin("lab", double, server.other)
    with rbnb.Plugin("a", double, server), pytest.raises(rbnb.SourceBusy, match="hide the plugin"):
        rbnb.Source("a", server.other)


def test_a_reader_has_only_its_own_rights_at_the_workers_server(server):
    for name in ("lab", "private"):
        write(server, [1], name)
    config = tokens(reader={"read": ["a", "lab"]}) | {"cluster": server.cluster}
    with (
        rbnb.Server(config=config) as guarded,
        rbnb.Sink(guarded, token=secret("reader")) as sink,
        rbnb.Plugin("a", double, server),
    ):
        assert values(sink.request("a/*/x")) == {"a/lab/x": [2]}
        assert [info.name for info in sink.sources()] == ["lab"]
        with pytest.raises(rbnb.Denied):
            sink.request("a/private/x")


def test_a_worker_moves_to_another_server(server, sink):
    write(server, [1])
    with rbnb.Plugin("a", double, f"{server.address},{server.other.address}"):
        server._server.close()
        until(lambda: sink.services())
        assert values(sink.request("a/lab/x")) == {"a/lab/x": [2]}
