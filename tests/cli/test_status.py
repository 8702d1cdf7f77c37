import json
import math
import re

import numpy as np
import pytest

import rbnb
from rbnb.server.handlers import follower
from rbnb.store import forecast
from tests.processes import until


@pytest.fixture
def status(cli):
    return lambda: json.loads(cli("status", "--json").out)


def test_an_idle_server(cli, server):
    lines = cli("status").lines
    assert lines[0].startswith(f"rbnb {rbnb.__version__} at {server.address}, up for ")
    assert lines[-1] == "No source or stream is connected."


def test_rings_disk_and_rates(status, server, source):
    for _ in range(10):
        source.flush({"x": np.zeros(10_000)})
    source.sync()
    found = status()
    (ring,) = [ring for ring in found["rings"] if ring["name"] == "lab"]
    assert (ring["frames"], ring["sample_bytes"]) == (10, 800_000)
    assert ring["bytes_per_second"] == pytest.approx(80_000 * ring["frames_per_second"])
    assert ring["frames_per_second"] > 0
    assert 800_000 < found["used_bytes"] <= found["file_bytes"]
    assert found["file_bytes"] == (server.data / "data.mdb").stat().st_size


@pytest.mark.parametrize("archive", ["all", 0])
def test_the_status_and_the_listing_give_a_ring_the_same_figures(cli, status, server, archive):
    def cells(*command):
        header, *rows = (re.split("  +", line) for line in cli(*command).lines if "  " in line[8:])
        [row] = [each for each in rows if each[0] == "lab"]
        return [row[header.index(label)] for label in ("SIZE", "DISK", "REPEATS")]

    with rbnb.Source("lab", server, archive=archive, late="merge") as source:
        for second in (1, 2, 1, 1, 1):
            source.flush({"x": 1.0}, time=second)
    ring, [listed] = status()["rings"][-1], json.loads(cli("ls", "--sources", "--json").out)
    assert (ring["disk_bytes"], ring["repeats"]) == (listed["disk_bytes"], listed["repeats"])
    assert bool(ring["disk_bytes"]) == bool(archive)
    disk = f"{ring['disk_bytes']} B" if archive else "-"
    assert cells("status") == cells("ls", "--sources") == ["16 B", disk, "3"]


@pytest.mark.parametrize(
    ("sizes", "holds", "shown"),
    [
        ({"archive": 360_000}, 3600, "60 min"),
        ({"max_bytes": 8 * 100 * 86_400 * 3}, 3 * 86_400, "3 days"),
        ({"max_age": "5h", "max_bytes": "1GB"}, 5 * 3600, "5 h"),
        ({"archive": "all"}, None, "all"),
        ({}, (4 << 30) / 1600, "31 days"),
    ],
    ids=str,
)
def test_how_much_time_a_ring_will_hold(cli, status, server, large_disk, sizes, holds, shown):
    with rbnb.Source("lab", server, **sizes) as source:
        for number in range(200):
            source.flush({"x": 1.0}, time=1000 + number / 100)
    assert status()["rings"][-1]["holds_seconds"] == (holds and pytest.approx(holds, rel=1e-3))
    assert any(line.startswith("lab") and f"  {shown}  " in line for line in cli("status").lines)


@pytest.mark.parametrize(("archive", "fills"), [("all", True), (100, False)])
def test_when_the_disk_will_be_full(clocks, cli, monkeypatch, archive, fills):
    monkeypatch.setattr(
        forecast, "_MIN_RECENT_RATE", math.inf
    )  # the rate of late is by a real clock

    def ask(*options):
        return cli("status", *options, server=server.address).out

    with rbnb.Server(max_disk="100MB") as server:
        with rbnb.Source("lab", server, archive=archive) as source:
            for _ in range(20):
                clocks.tick(60 * 10**9)
                source.flush({"x": np.zeros(7_500)})  # so 1,000 bytes a second
                source.sync()
        found = json.loads(ask("--json"))
        seconds = found["room_bytes"] / 1000 if fills else None
        assert found["seconds_until_full"] == (seconds and pytest.approx(seconds, rel=0.01))
        assert ("which is full in 27 h" if fills else "which does not fill") in ask()
        clocks.tick(3600 * 10**9)
        assert json.loads(ask("--json"))["seconds_until_full"] is None


def test_a_subscribers_lag_counts_what_it_has_fetched_and_not_used(cli, status, sink, source):
    def lag():
        (client,) = [each for each in status()["clients"] if each["role"] == "subscriber"]
        return client["lag_frames"], client["lag"] > 0

    with sink.subscribe("lab/x") as stream:
        for number in range(30):
            source.flush({"x": number})
        source.sync()
        for _ in range(10):
            next(stream)
        until(lambda: lag() == (20, True))
        rows = {line.split()[0]: line for line in cli("status").lines if line}
        assert "lab" in rows["source"]
        assert "20 frames, " in rows["subscriber"]
        for _ in range(20):
            next(stream)
        until(lambda: lag() == (0, False))
    until(lambda: [each["role"] for each in status()["clients"]] == ["source"])


def test_a_frozen_subscriber_lags(status, server, relay, source, monkeypatch):
    monkeypatch.setattr(follower, "SILENT_SECONDS", 0.1)

    def lag():
        return [each["lag_frames"] for each in status()["clients"] if each["role"] == "subscriber"]

    with rbnb.Sink(relay) as sink, sink.subscribe("lab/x") as stream:
        (watcher,) = server._server._hub.watchers
        until(lambda: watcher._backlog is not None)
        source.flush({"x": 0})
        stream.get(30)
        until(lambda: not watcher._unconfirmed and not watcher._backlog)
        assert lag() == [0]
        relay.stall()
        for number in range(30):
            source.flush({"x": number})
        source.sync()
        until(lambda: watcher.cursors["lab"].frame == 31)
        until(lambda: lag() == [30])


@pytest.mark.filterwarnings("ignore:.*queues its frames:rbnb.DataWarning")
def test_a_ring_that_is_refused_frames_is_a_problem(cli):
    with rbnb.Server(max_disk="1MB") as server:
        source = rbnb.Source("lab", server)
        source.flush({"x": np.zeros(200_000)})
        with pytest.raises(rbnb.StorageFull):
            source.sync()
        with pytest.raises(rbnb.StorageFull):
            source.close(timeout=0)
        text = cli("status", server=server.address).out
    assert "Problem: ring 'lab' had frames refused" in text
    assert "max_disk" in text
