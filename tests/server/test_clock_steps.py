"""The server's clock is set, rightly or wrongly: nothing ages by it, and no limit stops working."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.cluster import entries
from rbnb.server import clock_watch
from rbnb.server.clock_watch import RECORD_KEY
from rbnb.server.telemetry import own_sources
from rbnb.store.archive import keys
from rbnb.store.checking import check_archive
from rbnb.store.encoding import doubled
from rbnb.store.ring.arrival_clock import ArrivalClock
from rbnb.system.clocks import ClockReading
from tests.client.stored import stored
from tests.clocks import DAY, HOUR, MINUTE, MS, T0, YEAR, S
from tests.oracle import nanoseconds
from tests.processes import until
from tests.store.archives import LAB, overwrite, records, values, write
from tools.administration import clear_ring, status_message

pytestmark = pytest.mark.filterwarnings("ignore:the clock of source:rbnb.DataWarning")


@pytest.fixture
def server(request, clocks, monkeypatch):
    monkeypatch.setattr(own_sources, "PERIOD_SECONDS", 0.01)
    return request.getfixturevalue(f"{getattr(request, 'param', 'alone')}_server")


def arrive(server, clocks, after, numbers):
    clocks.tick(after)
    write(server, numbers, max_age="30d")


@pytest.mark.parametrize(
    ("server", "restart"),
    [("alone", False), ("alone", True), ("cluster", True)],
    indirect=["server"],
)
@pytest.mark.parametrize(
    "errors",
    [(0, YEAR, 0), (0, YEAR, YEAR), (0, -YEAR, 0), (0, -YEAR, -YEAR), (DAY - T0, 0, 0)],
    ids=["ahead once", "ahead", "behind once", "behind", "set after a boot in 1970"],
)
def test_a_ring_ages_by_true_time(server, sink, clocks, small_blocks, errors, restart):
    for error, numbers in zip(errors, (range(20), [20], [21]), strict=True):
        clocks.server_error = error
        if restart:
            server.restart()
        arrive(server, clocks, 10 * DAY, numbers)
    assert values(sink) == [*range(22)]
    arrive(server, clocks, 10 * DAY, [22])
    assert values(sink) == [*range(23)]
    arrive(server, clocks, S, [23])
    assert values(sink) == [20, 21, 22, 23]
    arrive(server, clocks, 20 * DAY, [24])
    assert values(sink) == [22, 23, 24]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(-3, 3)), min_size=1, max_size=30))
def test_ages_are_true_after_any_steps(events):
    clock, steady, error, frames = ArrivalClock(), 0, 0, []
    for hours, years in events:
        steady, error = steady + hours * HOUR, error + years * YEAR // 3
        clock = clock.advanced(ClockReading(T0 + steady + error, steady, "boot", None), DAY)
        frames.append((clock.arrival, steady))
        kept = [steady - then for at, then in frames if at >= clock.arrival_before(DAY)]
        assert kept == [steady - then for _, then in frames if steady - then <= DAY]
        assert [clock.age_of(at) for at, _ in frames[-len(kept) :]] == kept


@pytest.mark.parametrize(
    ("synchronised", "downtime", "error", "kept"),
    [
        (True, 31 * DAY, 0, [1]),
        (False, 2 * DAY, 0, [1]),  # so little that it is believed
        (False, MINUTE, YEAR, [0, 1]),
        (None, MINUTE, YEAR, [0, 1]),
    ],
)
def test_a_downtime_counts_if_the_clock_can_be_believed(
    server, sink, clocks, synchronised, downtime, error, kept
):
    clocks.server_synchronised = synchronised
    arrive(server, clocks, 0, [0])
    clocks.tick(29 * DAY)
    with rbnb.Source("lab", server) as source:
        source.flush({"other": 0}, time=0)
    server.stop()
    clocks.tick(downtime)
    clocks.server_error = error
    clocks.reboot_server()
    server.start()
    arrive(server, clocks, 0, [1])
    assert values(sink) == kept


def as_first_released(server, *numbers):
    """Take from a stopped server's archive what the first release did not write."""
    for key in map(keys.head, numbers):
        head = doubled.json_of(key, records(server)[key])
        del head["clock"], head["time_bytes"]
        overwrite(server, key, doubled.doubled_json(key, head))
    overwrite(server, RECORD_KEY, doubled.doubled(RECORD_KEY, b""))


def log_of(sink):
    series = sink.request("_log/message", last=math.inf)["_log/message"]
    return list(zip(nanoseconds(series), series.values, strict=True))


def test_an_archive_that_a_clock_has_spoilt_recovers(server, sink, clocks):
    clocks.server_error = YEAR
    server.restart()
    arrive(server, clocks, 0, range(3))
    server.stop()
    as_first_released(server, 1, LAB)
    clocks.server_error = 0
    server.start()
    arrive(server, clocks, DAY, [3])
    arrive(server, clocks, 29 * DAY, [4])
    assert values(sink) == [*range(5)]
    arrive(server, clocks, 2 * DAY, [5])
    assert values(sink) == [4, 5]
    until(lambda: log_of(sink)[-1][0] == clocks.now)
    with rbnb.Source("lab", server) as source, pytest.raises(rbnb.InvalidFrame, match="ahead"):
        source.flush({"x": 6}, time=np.datetime64(clocks.now + DAY, "ns"))


@pytest.mark.parametrize("lead", [YEAR, 5 * MINUTE])
@pytest.mark.parametrize("restart", [False, True])
def test_the_log_comes_back_with_the_clock(server, sink, clocks, small_blocks, lead, restart):
    def logged(text):
        return until(lambda: [time for time, line in log_of(sink) if text in line])

    write(server, [0], "before")
    logged("'before' at")
    lines = sink.subscribe("_log/message")
    clocks.server_error = lead
    clocks.tick(10 * S)
    write(server, [0], "meanwhile")
    assert logged("'meanwhile' at") == [T0 + 10 * S + lead]
    server.stop() if restart else None
    clocks.server_error = 0
    server.start() if restart else None
    logged("have been moved back")
    clocks.tick(10 * S)
    write(server, [0], "after")
    dates = [logged(f"'{name}' at") for name in ("after", "meanwhile", "before")]
    assert dates == [[T0 + 20 * S], [T0 + 10 * S], [T0]]
    until(lambda: nanoseconds(sink.request("_metrics/room")["_metrics/room"]) == [clocks.now])
    heard = []
    while "'after' at" not in "".join(heard):
        heard += lines.get(30)["_log/message"].values.tolist()
    assert sum("'meanwhile' at" in line for line in heard) == 1
    server.restart()
    assert logged("'meanwhile' at") == [T0 + 10 * S]
    server.stop()
    assert check_archive(server.data).problems == []


@pytest.mark.parametrize("error", [DAY - T0, -HOUR, -10 * DAY])
def test_a_clock_that_falls_behind_leaves_the_log_its_dates(server, sink, clocks, error):
    write(server, [0])
    before = until(lambda: "closed" in log_of(sink)[-1][1] and log_of(sink))
    clocks.server_error = error
    until(lambda: "the clock was set back" in log_of(sink)[-1][1])
    server.restart()
    assert log_of(sink)[: len(before)] == before


@pytest.mark.parametrize("reboot", [False, True])
def test_a_run_with_the_clock_ahead_leaves_no_trace_in_the_next(server, sink, clocks, reboot):
    clocks.server_synchronised = False
    for error in (YEAR, 0):
        server.stop()
        clocks.server_error = error
        if reboot:
            clocks.tick(MINUTE)
            clocks.reboot_server()
        server.start()
    until(lambda: log_of(sink)[-1][0] == clocks.now)
    assert status_message(server).latest_arrival == clocks.now


def test_the_log_follows_a_clock_that_stays_far_behind(server, sink, clocks):
    clocks.server_error = -YEAR
    status_message(server)
    clocks.tick(HOUR)
    until(lambda: log_of(sink)[-1][0] == clocks.now - YEAR)


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
def test_a_cluster_log_from_the_first_release_means_what_it_did(server, sink, clocks, monkeypatch):
    """Such a log has the wall clock alone, and the server that reads it has no copy yet."""
    with monkeypatch.context() as patch:
        patch.setattr(entries, "_clock_fields", lambda now: {"now": now.wall})
        for clocks.server_error, numbers in ((YEAR, [0]), (0, [1])):
            arrive(server, clocks, S, numbers)
        with pytest.raises(rbnb.Unavailable, match="check the clocks"):
            clear_ring(server, "lab")
    arrive(server, clocks, DAY, [2])
    assert values(sink) == [0, 1, 2]
    arrive(server, clocks, 30 * DAY + S, [3])
    assert values(sink) == [3]


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
def test_a_cluster_clears_a_ring_whose_last_frame_came_while_the_clock_was_ahead(
    server, sink, clocks
):
    clocks.server_error = YEAR
    write(server, [0])
    clocks.server_error = 0
    clear_ring(server, "lab")
    assert values(sink) == []


@pytest.mark.parametrize("error", [YEAR, 2 * MINUTE])
def test_a_source_does_not_follow_a_server_that_steps_away_from_it(server, sink, clocks, error):
    truth = []
    with rbnb.Source("lab", server) as connected:
        for clocks.server_error in (0, error, error, 0):
            truth.append(clocks.tick())
            connected.flush({"x": 1.0})
            connected.sync()
            with rbnb.Source("new", server) as new:
                new.flush({"x": 1.0})
        with pytest.raises(rbnb.InvalidFrame, match="over an hour ahead"):
            connected.flush({"x": 1.0}, time=np.datetime64(clocks.now + 2 * HOUR, "ns"))
    assert nanoseconds(stored(sink)) == nanoseconds(stored(sink, "new/x")) == truth


def test_a_source_follows_a_server_that_a_time_service_sets(server, sink, clocks):
    clocks.source_synchronised = clocks.server_synchronised = False
    status_message(server)
    clocks.server_error, clocks.server_synchronised = DAY, True
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 1.0})
    assert nanoseconds(stored(sink)) == [T0 + DAY]


@pytest.mark.parametrize("by", ["a time service", "lasting"])
def test_a_clock_that_is_behind_its_archive_comes_to_be_believed(server, clocks, by):
    def is_behind():
        status = status_message(server)
        return status.server_time < status.latest_arrival - MS

    clocks.server_error, clocks.server_synchronised = -YEAR, False
    for _ in range(2):
        server.restart()
        assert is_behind()
    if by == "lasting":
        clocks.tick(clock_watch.TRUSTED_AFTER + S)
    else:
        clocks.server_synchronised = True
    assert not is_behind()
