"""Sources and plugins behind routes. `server` is the peer "field", and `home` has the route."""

import json
import math
from itertools import pairwise

import numpy as np
import pytest

import rbnb
from tests.conftest import Restartable
from tests.mirror.mirrors import write
from tests.plugins.handlers import double
from tests.processes import until
from tests.tokens import secret, tokens
from tests.web.requests import Client


@pytest.fixture
def home(server, tmp_path):
    write(server, range(10))
    routes = {"field": {"address": server.address}}
    home = Restartable(tmp_path / "home", config={"routes": routes})
    write(home, np.arange(6) + 0.5, "own")
    yield home
    home.stop()


@pytest.fixture
def sink(home):
    with rbnb.Sink(home) as sink:
        yield sink


def values(window):
    return {name: series.values.tolist() for name, series in window.items()}


def taken(stream, count):
    frames = (stream.get(timeout=30) for _ in range(count))
    return sorted(item for frame in frames for item in values(frame).items())


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("**", ["field:lab", "own"]),
        ("field:*", ["field:lab"]),
        ("*:l*", ["field:lab"]),
        ("field:lab", ["field:lab"]),
        ("*", ["own"]),
        ("other:*", []),
    ],
)
def test_listings(sink, pattern, names):
    assert [info.name for info in sink.sources(pattern)] == names


def test_a_peers_hidden_spans_are_listed_but_are_undone_only_there(server, home):
    with rbnb.Admin(server) as there, rbnb.Admin(home) as here:
        far, near = there.hide("lab", 0, 1), here.hide("own", 0, 1)
        assert [span.channels for span in here.hidden()] == [("field:lab/x",), ("own/x",)]
        assert [span.id for span in here.hidden("field:lab")] == [far.id]
        assert here.hidden("*") == [near]
        with pytest.raises(rbnb.NotFound, match="behind a route"):
            here.unhide(far.id)


def test_nothing_is_copied_and_a_wildcard_alone_reads_nothing_behind_a_route(home, sink, cli):
    assert [(info.name, info.samples) for info in sink.channels()] == [
        ("field:lab/x", 10),
        ("own/x", 6),
    ]
    assert values(sink.request("**")) == {"own/x": [5.5]}
    assert values(sink.request("field:**")) == {"field:lab/x": [9]}
    assert [line.split()[0] for line in cli("ls", server=home.address).lines[1:]] == [
        "field:lab/x",
        "own/x",
    ]
    status = json.loads(cli("status", "--json", server=home.address).out)
    assert [ring["name"] for ring in status["rings"]] == ["_log", "_metrics", "own"]


@pytest.mark.parametrize(
    "window",
    [
        {},
        {"start": 2, "duration": 3},
        {"last": 2},
        {"reference": "aligned"},
        {"reference": "aligned", "duration": 5},
        {"reference": "aligned", "duration": 2, "offset": 4},
        {"reference": "aligned", "offset": 6},
        {"reference": "aligned", "duration": math.inf},
        {"reference": "next", "start": 3, "duration": 2},
    ],
    ids=str,
)
def test_a_window_over_two_servers_is_that_of_one(server, sink, window):
    write(server, np.arange(6) + 0.5, "own")
    with rbnb.Sink(server) as direct:
        expected = direct.request(["own/x", "lab/x"], **window)
        counts = direct.overview(["own/x", "lab/x"], **window)
    found = sink.request(["own/x", "field:lab/x"], **window)
    assert [*found] == ["own/x", "field:lab/x"]
    assert [*values(found).values()] == [*values(expected).values()]
    overview = sink.overview(["own/x", "field:lab/x"], **window)
    assert overview["field:lab/x"].count.sum() == counts["lab/x"].count.sum()
    assert overview["own/x"].count.sum() == counts["own/x"].count.sum()


def test_chunks_go_forward_in_time_across_servers(server, home, sink):
    for where in (server, home):
        with rbnb.Source("big", where) as source:
            source.flush({"x": np.arange(1 << 20)}, rate=1000 if where is home else 700, time=0)
    chunks = [*sink.request_chunks(["field:big/x", "big/x"], start=0, duration=math.inf)]
    times = [np.concatenate([each.times for each in chunk.values()]) for chunk in chunks]
    times = [each for each in times if len(each)]
    assert len(times) > 3
    assert all(a.max() <= b.min() for a, b in pairwise(times))
    for name in ("field:big/x", "big/x"):
        whole = np.concatenate([chunk[name].values for chunk in chunks])
        np.testing.assert_array_equal(whole, np.arange(1 << 20))


def test_errors_name_the_route(sink):
    with pytest.raises(rbnb.NotFound, match="behind route 'field': no channel 'lab/y'"):
        sink.request("field:lab/y")


def test_replay_and_rolling(sink):
    frames = sink.replay(["field:lab/x", "own/x"], start=4, end=6, speed=math.inf)
    replayed = [item for frame in frames for item in values(frame).items()]
    assert sorted(value for _, some in replayed for value in some) == [4, 4.5, 5, 5.5]
    with sink.rolling("field:lab/x", last=2) as rolling:
        assert values(rolling.snapshot()) == {"field:lab/x": [8, 9]}


def test_a_subscription_resumes_at_its_position(server, home, sink):
    patterns = ["field:*/x", "own/x"]
    with sink.subscribe(patterns, start=5) as stream:
        assert len(taken(stream, 6)) == 6
        position = stream.position
    write(server, [10])
    write(server, [1], "new")
    write(home, [7], "own")
    with sink.subscribe(patterns, after=position) as stream:
        assert taken(stream, 3) == [("field:lab/x", [10]), ("field:new/x", [1]), ("own/x", [7])]
    with sink.subscribe("own/x", after=position) as stream:
        assert taken(stream, 1) == [("own/x", [7])]


def test_a_monitor_starts_with_the_newest_of_both(server, home, sink):
    stream = sink.monitor(["field:lab/x", "own/x"], max_lag=60)
    assert taken(stream, 2) == [("field:lab/x", [9]), ("own/x", [5.5])]
    for number in (10, 11):
        write(server, [number])
        write(home, [number], "own")
        assert taken(stream, 2) == [("field:lab/x", [number]), ("own/x", [number])]


def test_a_peer_that_is_down_is_unavailable_for_its_names_alone(server, home, sink, cli):
    both, only = sink.subscribe(["field:lab/x", "own/x"]), sink.subscribe("field:lab/x")
    server.stop()
    for call in (sink.request, sink.overview, sink.subscribe, sink.monitor, sink.channels):
        with pytest.raises(rbnb.Unavailable, match="route 'field' is down"):
            call("field:lab/x")
    with pytest.raises(rbnb.Unavailable, match="route 'field' is down"):
        sink.call("field:valve")
    assert [info.name for info in sink.sources()] == ["own"]
    until(lambda: "Problem: route 'field' is down" in cli("status", server=home.address).out)
    until(lambda: not only.connected)
    home.restart()
    write(home, [7], "own")
    assert taken(both, 1) == [("own/x", [7])]
    server.start()
    write(server, [10])
    assert taken(both, 1) == taken(only, 1) == [("field:lab/x", [10])]


def test_plugins_behind_a_route(server, home, sink):
    with (
        rbnb.Plugin("valve", None, server, on_call=lambda call: call.payload + 1) as valve,
        rbnb.Plugin("double", double, server),
        rbnb.Plugin("twice", double, home),
    ):
        assert [each.context for each in sink.services()] == [
            "field:double",
            "field:valve",
            "twice",
        ]
        (address,) = (worker.address for worker in sink.services("field:valve")[0].workers)
        assert address == f"field:{valve.address}"
        assert [sink.call(target, 1) for target in ("field:valve", address, "field:valve")] == [
            2
        ] * 3
        assert sink.call_all("field:valve", 2) == {address: 3}
        with pytest.raises(rbnb.NoResponse):
            sink.call_all("field:nobody")
        names = ["field:double/lab/x", "twice/field:lab/x"]
        assert values(sink.request(names, start=2, end=4)) == {name: [4, 6] for name in names}


def test_routes_that_lead_to_each_other_do_not_loop(server, home, tmp_path):
    server.stop()
    routes = {"home": {"address": home.address}}
    field = rbnb.Server(server.data, listen=server.address, config={"routes": routes})
    with field, rbnb.Sink(field) as sink:
        until(lambda: [info.name for info in sink.sources()] == ["home:own", "lab"])
        assert values(sink.request("home:field:lab/x")) == {"home:field:lab/x": [9]}


def test_a_route_is_granted_as_a_whole_and_has_its_own_token(tmp_path):
    with rbnb.Server(config=tokens(route={"read": "lab"}, w={"write": "*"})) as field:
        for name in ("lab", "private"):
            write(field, [1], name, token=secret("w"))
        config = tokens(far={"read": "field:*"}, near={"read": "f*"}, all={"read": "*"})
        config["routes"] = {"field": {"address": field.address, "token": secret("route")}}
        with rbnb.Server(config=config) as home:
            for name, expected in {"far": ["field:lab"], "all": ["field:lab"], "near": []}.items():
                with rbnb.Sink(home, token=secret(name)) as sink:
                    assert [info.name for info in sink.sources()] == expected
                    with pytest.raises(rbnb.Denied):
                        sink.request("field:private/x" if expected else "field:lab/x")
                    with pytest.raises(rbnb.Denied, match="no call right"):
                        sink.call("field:valve")


def test_over_http(server):
    write(server, range(3))
    config = {"routes": {"field": {"address": server.address}}}
    with rbnb.Server(config=config, http="127.0.0.1:0") as home:
        client = Client(home.url)
        assert [each["name"] for each in client.get("/api/channels").json] == ["field:lab/x"]
        answer = client.get("/api/data/field:lab/x?start=0&end=9&format=csv")
        assert len(answer.content.splitlines()) == 4


def test_late_hidden_and_relabelled_samples_come_through_a_route(server, sink):
    stream = sink.subscribe(["field:lab", "own"])
    with rbnb.Admin(server) as admin, rbnb.Source("lab", server, backfill=True) as source:
        admin.describe("lab/x", unit="V")
        admin.describe("lab/x", unit="kN", since=5)
        source.flush({"x": -1}, time=4.25)
        source.sync()
        admin.hide("lab/x", 8, 10)
    frame = stream.get(timeout=30)
    assert (frame.late, frame.backfill, frame["field:lab/x"].unit) == (True, True, "V")
    names, window = ["field:lab", "own"], {"last": 5, "reference": "aligned"}
    assert values(sink.request(names, **window)) == {
        "field:lab/x": [3, 4, -1, 5, 6, 7],
        "own/x": [2.5, 3.5, 4.5, 5.5],
    }
    whole = sink.request(names, **window, hidden=True)["field:lab/x"]
    assert (whole.values.tolist(), whole.units) == ([-1, 5, 6, 7, 8, 9], ["V", "kN"])
    overview = sink.overview(names, **window, hidden=True)["field:lab/x"]
    assert (overview.count.sum(), overview.units) == (6, ["V", "kN"])
    frames = sink.replay("field:lab", hidden=True, speed=math.inf)
    assert sum(len(frame["field:lab/x"]) for frame in frames) == 11
    with pytest.raises(rbnb.NotFound, match="behind route 'field': no source 'labs'"):
        sink.request("field:labs")


def test_corrections_reach_a_rolling_window_through_a_route(server, sink):
    rolling = sink.rolling(["field:*", "own"], last=2)
    with rbnb.Admin(server) as admin:
        admin.hide("lab/x", 9, 10)
        until(lambda: values(rolling.snapshot())["field:lab/x"] == [7, 8])
        admin.rename("lab", "rig")
    until(lambda: values(rolling.snapshot()) == {"field:rig/x": [7, 8], "own/x": [4.5, 5.5]})
