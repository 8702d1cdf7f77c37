"""Which clock stamps a sample, when the source's and the server's are wrong in turn."""

import math
import random
import warnings

import numpy as np
import pytest

import rbnb
from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.clocks import ServerClock
from tests.client.stored import stored
from tests.clocks import DAY, HOUR, MINUTE, MS, T0, YEAR, S
from tests.oracle import nanoseconds
from tests.processes import until
from tools.administration import get_status


@pytest.fixture
def server(clocks, alone_server):
    return alone_server


@pytest.fixture
def warned():
    """Gives the texts of the warnings so far."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield lambda: [str(each.message) for each in caught]


def logged(sink):
    found = sink.request("_log/**", last=math.inf).values()
    return "\n".join(text for each in found if each.dtype == "text" for text in each.values)


def flush_each_second(source, clocks, count):
    """Returns the true times."""
    truth = []
    for _ in range(count):
        truth.append(clocks.tick())
        source.flush({"x": 1.0})
    return truth


@pytest.mark.parametrize("error", [0, 59 * S, -59 * S])
def test_clocks_that_agree_leave_the_stamps_to_the_source(server, sink, clocks, warned, error):
    clocks.source_error = error
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 3)
    assert nanoseconds(stored(sink)) == [each + error for each in truth]
    assert warned() == []


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (YEAR, "365 days ahead of"),
        (61 * S, "61.0 s ahead of"),
        (-5 * MINUTE, "5 min behind"),
        (-T0, "21,991 days behind"),
    ],
)
def test_a_source_with_a_wrong_clock_takes_the_servers_and_says_so(
    server, sink, clocks, warned, error, words
):
    clocks.source_error = error
    text = (
        f"the clock of source 'lab' is {words} the server's;"
        " its samples are stamped by the server's clock"
    )
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 3)
        lab.flush({"mic": [0, 0]}, rate=1)
        assert lab.now() == np.datetime64(clocks.now, "ns")
        lab.sync()
        assert get_status(server).problems == (text,)
    assert nanoseconds(stored(sink)) == truth
    assert nanoseconds(stored(sink, "lab/mic")) == truth[-2:]
    assert warned() == [text]
    until(lambda: text in logged(sink))


@pytest.mark.parametrize("error", [YEAR, -YEAR])
@pytest.mark.parametrize("away", [False, True])
def test_one_stamp_from_a_wrong_clock_spoils_nothing(server, sink, clocks, warned, error, away):
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 5)
        if away:
            server.stop()
        clocks.source_error = error
        truth += flush_each_second(lab, clocks, 1)
        clocks.source_error = 0
        truth += flush_each_second(lab, clocks, 5)
        if away:
            server.start()
        lab.sync()
        assert get_status(server).problems == ()
    with rbnb.Source("lab", server) as another:
        truth += flush_each_second(another, clocks, 2)
    assert nanoseconds(stored(sink)) == truth
    assert len(warned()) == 1


@pytest.mark.parametrize("evidence", ["before this code", "behind its archive", "unsynchronised"])
def test_a_server_whose_clock_is_unset_is_not_believed(server, sink, clocks, warned, evidence):
    if evidence == "behind its archive":
        with rbnb.Source("earlier", server) as earlier:
            earlier.flush({"x": 1.0})
    clocks.server_error = -T0 + DAY if evidence == "before this code" else -2 * DAY
    clocks.server_synchronised = evidence != "unsynchronised"
    server.restart()
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 3)
        with pytest.raises(rbnb.InvalidFrame, match="over an hour ahead"):
            lab.flush({"x": 1.0}, time=np.datetime64(clocks.now + 2 * HOUR, "ns"))
        lab.sync()
        (problem,) = get_status(server).problems
    assert nanoseconds(stored(sink)) == truth
    assert "seems to be unset; its samples are stamped by the source's clock" in problem
    assert warned() == [problem]


def test_of_two_unsynchronised_clocks_the_servers_is_believed(server, sink, clocks, warned):
    clocks.source_error, clocks.source_synchronised, clocks.server_synchronised = DAY, False, False
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 2)
    assert nanoseconds(stored(sink)) == truth


def test_a_server_that_is_set_back_while_it_is_connected_is_not_followed(
    server, sink, clocks, warned
):
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 2)
        lab.sync()
        clocks.server_error = -YEAR
        for _ in range(3):
            truth += flush_each_second(lab, clocks, 1)
            lab.sync()
    assert nanoseconds(stored(sink)) == truth


def test_the_local_clock_is_kept_if_it_is_asked_for(server, sink, clocks, warned):
    clocks.source_error = -DAY
    with rbnb.Source("lab", server, clock="local") as lab:
        truth = flush_each_second(lab, clocks, 2)
        clocks.source_error = YEAR
        clocks.tick()
        with pytest.raises(rbnb.InvalidFrame, match="over an hour ahead"):
            lab.flush({"x": 1.0})
    assert nanoseconds(stored(sink)) == [each - DAY for each in truth]
    assert "stamped by the source's clock" in warned()[0]


def test_the_servers_clock_is_kept_if_it_is_asked_for(server, sink, clocks, warned):
    truth = []
    with rbnb.Source("lab", server, clock="server") as lab:
        for clocks.source_error in (5 * S, -T0, YEAR):
            truth += flush_each_second(lab, clocks, 1)
            lab.sync()
        lab.flush({"given": 1.0}, time=lab.now())
    assert nanoseconds(stored(sink)) == truth
    assert nanoseconds(stored(sink, "lab/given")) == truth[-1:]
    assert warned() == []


def test_an_unknown_clock_is_refused(server):
    with pytest.raises(ValueError, match="'gps' is not 'auto', 'local' or 'server'"):
        rbnb.Source("lab", server, clock="gps")


@pytest.mark.parametrize("choice", ["auto", "server"])
@pytest.mark.parametrize("errors", [(0, 0), (-T0, -T0), (-T0, 0), (YEAR, 0), (-30 * S, 0)])
def test_frames_from_before_the_first_connection_get_their_true_times(
    server, sink, clocks, warned, choice, errors
):
    server.stop()
    truth = []
    clocks.source_error = errors[0]
    with rbnb.Source("lab", server, clock=choice, wait=False) as lab:

        def flush():
            for _ in range(3):
                truth.append(clocks.tick())
                lab.flush({"x": 1.0})
                lab.flush({"mic": [0.0]}, rate=1)

        flush()
        lab.flush({"given": 1.0}, time=5)
        clocks.source_error = errors[1]
        flush()
        server.start()
        lab.sync()
        flush()
    mic = stored(sink, "lab/mic")
    assert nanoseconds(stored(sink)) == nanoseconds(mic) == truth
    assert len(mic.runs) == 1
    assert nanoseconds(stored(sink, "lab/given")) == [5 * S]


def test_the_servers_time_is_unknown_before_the_first_connection(nowhere):
    lab = rbnb.Source("lab", nowhere, clock="server", wait=False)
    with lab, pytest.raises(rbnb.Unavailable, match="yet to learn the server's time"):
        lab.now()


@pytest.mark.parametrize("is_set", [False, True])
@pytest.mark.parametrize("behind", [59 * S, MINUTE, 61 * S])
def test_an_offline_frame_by_a_slow_clock_costs_no_other(
    server, sink, clocks, warned, behind, is_set
):
    with rbnb.Source("lab", server) as before:
        before.flush({"x": -1.0})
    server.stop()
    clocks.source_error = -behind
    with rbnb.Source("lab", server, wait=False) as lab:
        for number in range(50_001):
            clocks.tick(MS // 10)
            lab.flush({"x": float(number)})
            clocks.source_error = 0 if is_set else -behind
        server.start()
    series = stored(sink)
    # A clock that is within a minute of the server's is believed, also behind the ring's newest.
    error = behind if behind < MINUTE and not is_set else 0
    expected = [(T0, -1), *((T0 - error + (n + 1) * MS // 10, n) for n in range(50_001))]
    times, numbers = zip(*sorted(expected), strict=True)
    assert series.values.tolist() == list(numbers)
    assert np.abs(np.array(nanoseconds(series)) - times).max() < MS


def test_offline_a_channel_that_is_ahead_moves_no_stamp(server, sink, clocks, warned):
    with rbnb.Source("lab", server) as before:
        before.flush({"ahead": 0.0}, time=np.datetime64(T0 + 40 * S, "ns"))
    server.stop()
    truth = []
    with rbnb.Source("lab", server, wait=False) as lab:
        for number in range(6):
            if number == 3:
                server.start()
                lab.sync()
            truth.append(clocks.tick())
            lab.flush({"x": 1.0, "ahead": 1.0})
            lab.flush({"mic": [0.0]}, rate=1)
    assert nanoseconds(stored(sink)) == nanoseconds(stored(sink, "lab/mic")) == truth
    assert nanoseconds(stored(sink, "lab/ahead")) == [*truth, T0 + 40 * S]
    assert warned() == []


def test_offline_stamps_keep_their_times_if_another_writer_came_between(
    server, relay, sink, clocks
):
    relay.cut(refuse=True)
    with rbnb.Source("lab", relay, wait=False) as lab:
        truth = flush_each_second(lab, clocks, 2)
        with rbnb.Source("lab", server) as other:
            truth += flush_each_second(other, clocks, 1)
        truth += flush_each_second(lab, clocks, 3)
        relay.cut()
    assert nanoseconds(stored(sink)) == truth


def test_offline_a_run_is_not_moved_behind_an_earlier_sources(server, sink, clocks, warned):
    with rbnb.Source("lab", server) as before:
        for _ in range(9):
            before.flush({"x": [0.0]}, rate=1)
    server.stop()
    clocks.tick()
    with rbnb.Source("lab", server, wait=False) as lab:
        for _ in range(30):
            clocks.tick()
            lab.flush({"x": [1.0]}, rate=1)
        server.start()
    series = stored(sink)
    assert len(series) == 39 and warned() == []
    assert series.times.view("i8")[series.values == 1].tolist() == [
        T0 + n * S for n in range(2, 32)
    ]


def test_two_clocks_that_are_both_unset_get_a_warning(server, sink, clocks, warned):
    clocks.source_error = clocks.server_error = -T0
    with rbnb.Server() as fresh, rbnb.Source("lab", fresh) as lab:
        lab.flush({"x": 1.0})
    assert warned() == [
        "source 'lab': no clock is set, so samples are stamped 1970-01-01T00:00:00Z and on"
    ]


def test_offline_a_true_time_does_not_push_the_stamps_of_a_slow_clock(server, sink, clocks, warned):
    server.stop()
    clocks.source_error = -30 * MINUTE
    with rbnb.Source("lab", server, wait=False) as lab:
        lab.flush({"x": 1.0}, time=np.datetime64(T0, "ns"))
        truth = flush_each_second(lab, clocks, 3)
        server.start()
        lab.sync()
        truth += flush_each_second(lab, clocks, 3)
    assert nanoseconds(stored(sink)) == [T0, *truth]


@pytest.mark.parametrize("step", [2 * S, 50 * S])
def test_after_a_small_step_back_stamps_keep_their_spacing_and_draw_near(
    server, sink, clocks, warned, step
):
    clocks.source_error = step
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 5)
        clocks.source_error = 0
        truth += flush_each_second(lab, clocks, 1100)
    times = nanoseconds(stored(sink))
    assert 0.95 * S <= np.diff(times).min() <= np.diff(times).max() <= S
    assert times[-50:] == truth[-50:]
    (warning,) = warned()
    assert "keep their spacing" in warning


def test_stamps_behind_another_writers_are_true(server, sink, clocks, warned):
    clocks.source_error = 30 * S
    with rbnb.Source("lab", server) as fast:
        fast.flush({"x": 2.0})
    clocks.source_error = 0
    with rbnb.Source("lab", server) as lab:
        truth = flush_each_second(lab, clocks, 700)
    assert nanoseconds(stored(sink)) == sorted([*truth, T0 + 30 * S])
    assert warned() == []


def test_after_a_large_step_back_stamps_and_new_runs_follow_the_clock(server, sink, clocks, warned):
    truth = []
    with rbnb.Source("lab", server, clock="local") as lab:
        for clocks.source_error in (10 * MINUTE, 0):
            truth += [each + clocks.source_error for each in flush_each_second(lab, clocks, 3)]
            lab.flush({"mic": [0.0] * 3}, rate=1, gap=True)
    assert nanoseconds(stored(sink)) == nanoseconds(stored(sink, "lab/mic")) == sorted(truth)


@pytest.mark.parametrize("ending", [[[]], []])
def test_a_new_run_does_not_overlap_the_sources_own(server, sink, clocks, warned, ending):
    with rbnb.Source("lab", server) as lab:
        for number in range(3):
            lab.flush({"x": [number] * 100}, rate=1)
        for empty in ending:
            lab.flush({"x": empty}, rate=1, gap=True)
        lab.flush({"x": [3] * 100}, rate=1, gap=not ending)
    assert stored(sink).values.tolist() == np.arange(4).repeat(100).tolist()
    assert stored(sink).gaps == [300] and "would overlap its last" in warned()[0]


@pytest.mark.parametrize("late", ["refuse", "merge", "replace"])
@pytest.mark.parametrize("is_ahead", [False, True])
def test_equal_values_in_one_tick_of_the_clock_are_no_repeats(server, sink, clocks, late, is_ahead):
    with rbnb.Source("lab", server, late=late) as lab:
        lab.flush({"x": 0.0}, time=np.datetime64(T0 + (MINUTE if is_ahead else -MINUTE), "ns"))
        for number, data in enumerate([{"x": 1.0}] * 5 + [{"x": 1.0, "y": 1.0}, {"x": 1}] * 2):
            lab.flush(data)
            lab.flush({"x": 0.0}, time=number, late="merge")
            lab.sync()
        for _ in range(2):
            lab.flush({"x": [1.0]}, rate=1000, gap=True)
            lab.sync()
            lab.flush({"x": 1.0})
            lab.sync()
    series = stored(sink)
    stamps = series.times.view("i8")[series.values == 1]
    assert (len(stamps), lab.repeats) == (13, 0)
    assert stamps.min() == T0 and stamps.max() < T0 + 10 * MS


def test_a_run_that_gets_an_hour_ahead_is_refused(server, sink, clocks):
    hour = np.zeros(3600)
    with rbnb.Source("lab", server) as lab:
        for _ in range(2):  # the first ends now
            lab.flush({"x": hour}, rate=1)
        for _ in range(22):
            with pytest.raises(rbnb.InvalidFrame, match=r"over an hour ahead .* allow_future"):
                lab.flush({"x": hour}, rate=1)
        lab.flush({"x": hour}, rate=1, allow_future=True)
    assert nanoseconds(stored(sink))[-1] == T0 + 2 * HOUR


def test_the_server_refuses_a_run_that_got_ahead_offline(server, sink, clocks):
    server.stop()
    with rbnb.Source("lab", server, wait=False) as lab:
        for _ in range(24):
            lab.flush({"x": np.zeros(3600)}, rate=1)
        lab.flush({"y": 1.0})
        server.start()
        with pytest.raises(rbnb.InvalidFrame, match="over an hour ahead") as caught:
            lab.sync()
    assert len(caught.value.frames) == 22
    assert nanoseconds(stored(sink))[-1] == T0 + HOUR
    assert nanoseconds(stored(sink, "lab/y")) == [T0]


def test_a_sample_from_the_far_future_moves_no_stamp(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        lab.flush({"x": 1.0}, time=np.datetime64(T0 + YEAR, "ns"), allow_future=True)
        truth = flush_each_second(lab, clocks, 4)
    with rbnb.Source("lab", server) as lab:
        truth += [clocks.tick(), clocks.tick()]
        lab.flush({"x": [2.0, 2.0]}, rate=1)
    assert nanoseconds(stored(sink)) == [*truth, T0 + YEAR]


@pytest.mark.parametrize("ppm", [-100, 100])
def test_a_steady_clock_that_drifts_follows_the_server_and_never_goes_back(clocks, ppm):
    late, clock = random.Random(2), SourceClock("server", pytest.fail)
    clock.note_server_time(ServerClock(T0), clocks.steady(), clocks.steady())
    clock.settle(0)
    for elapsed in range(S, 24 * HOUR, 5 * S):
        clocks.now = T0 + int(elapsed * (1 + ppm / 1e6))
        before, asked = clock.now(), clocks.steady() - 10 * MS
        clock.note_server_time(
            ServerClock(T0 + elapsed - late.randrange(10 * MS)), asked, clocks.steady()
        )
        assert before <= clock.now()
        assert abs(before - T0 - elapsed) < 20 * MS


def test_a_step_back_between_two_quick_stamps_keeps_them_apart(clocks):
    clock, stamps = SourceClock("local", lambda warning: None), []
    for pause, clocks.source_error in [(S, 0), (40 * MS, 0), (MS, -5 * S)]:
        clocks.tick(pause)
        stamps.append(clock.now())
    assert np.diff(stamps).tolist() == [40 * MS, 95 * MS // 100]
