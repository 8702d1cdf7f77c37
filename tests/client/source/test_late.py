"""Late samples through a source: its modes, backfills, and rings that change under it."""

import math
import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.model.errors import cause_of
from tests.client.source.spools import alone, rows, send
from tests.client.stored import stored, values
from tests.clocks import S
from tests.oracle import contents, nanoseconds, samples_of
from tests.processes import until

HINT = r'time goes back, .*; pass late="merge" .* late="replace"'


def put_each(source, seconds):
    frame = rbnb.ChannelMap()
    frame.put("x", np.array(seconds, float), times=seconds)
    source.flush(frame)


def dated(seconds):
    return pd.DataFrame({"x": np.array(seconds, float)}, pd.to_datetime(seconds, unit="s"))


# Each flushes samples whose values are their times in seconds.
FORMS = {
    "rows": lambda lab, at: [lab.flush({"x": float(each)}, time=each) for each in at],
    "rows with text": lambda lab, at: [lab.flush({"x": n, "t": "a"}, time=n) for n in at],
    "rows that vary": lambda lab, at: [lab.flush({"x": n, f"y{n % 3}": 0}, time=n) for n in at],
    "runs": lambda lab, at: [lab.flush({"x": [each]}, time=each, rate=1) for each in at],
    "whole seconds": lambda lab, at: lab.flush({"x": at}, times=at),
    "floats": lambda lab, at: lab.flush({"x": at}, times=np.array(at, float)),
    "dates": lambda lab, at: lab.flush({"x": at}, times=np.array(at, "M8[s]").astype("M8[ns]")),
    "block": lambda lab, at: lab.flush(np.array([at], float).T, channels=["x"], times=at),
    "map": put_each,
    "table": lambda lab, at: lab.flush(dated(at)),
    "column": lambda lab, at: lab.flush(dict(dated(at))),
}


@alone
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [6, 300])
def test_every_form_takes_any_order_only_if_asked(server, sink, form, count):
    seconds = random.Random(1).sample(range(count), count)
    with rbnb.Source("strict", server) as strict, pytest.raises(rbnb.InvalidFrame, match=HINT):
        FORMS[form](strict, seconds)
    for late in ("merge", "replace"):
        with rbnb.Source(late, server, late=late) as lab:
            FORMS[form](lab, seconds)
            lab.sync()
            assert lab.repeats == 0
            FORMS[form](lab, seconds[::-1])
        assert samples_of(stored(sink, f"{late}/x")) == [(n * S, n) for n in range(count)]
        assert lab.repeats == count * (2 if "rows " in form else 1)


@alone
@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize(
    ("bad", "cause"), [(4e9, "over an hour ahead"), (math.nan, "nan"), (-1e12, "outside the years")]
)
def test_a_bad_time_is_found_among_jumbled_ones(source, count, bad, cause):
    times = np.arange(float(count))[::-1].copy()
    times[1] = bad
    with pytest.raises(rbnb.InvalidFrame, match=f"(?i){cause}"):
        source.flush({"x": np.zeros(count)}, times=times, late="merge")
    assert source.pending == 0


@alone
def test_offline_a_time_too_far_ahead_is_found_among_jumbled_ones(server, sink):
    server.stop()
    lab = rbnb.Source("lab", server, wait=False, late="merge")
    lab.flush({"x": [3, 4e9, 1]}, times=[3, 4e9, 1])
    lab.flush({"x": [4, 2]}, times=[4, 2])
    server.start()
    with pytest.raises(rbnb.InvalidFrame, match="over an hour ahead") as caught:
        lab.close()
    assert [each["lab/x"].values.tolist() for each in caught.value.frames] == [[1, 3, 4e9]]
    assert values(sink) == [2, 4]


def test_jumbled_rows_gather_in_one_batch_of_records(server, sink):
    with rbnb.Source("lab", server, late="merge") as lab, lab._outbox.lock:  # it holds the sender
        for second in random.Random(1).sample(range(5000), 5000):
            lab.flush({"x": float(second)}, time=second)
        assert sum(type(each) is bytes for each in lab._outbox.frames) > 4990
    assert values(sink) == list(range(5000))


@alone
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "b", "ab", "ab", "bc"]),
            st.lists(st.integers(0, 9), min_size=1, max_size=4),
            st.sampled_from(["refuse", "merge"]),
        ),
        max_size=12,
    )
)
def test_a_frame_is_refused_exactly_if_one_of_its_channels_is_newer(server, flushes):
    newest = dict.fromkeys("abc", 0)
    with rbnb.Admin(server) as admin:
        with rbnb.Source("lab", server, archive=0) as lab:
            for names, seconds, late in flushes:
                for second in seconds:
                    try:
                        lab.flush(dict.fromkeys(names, 1.0), time=second, late=late)
                    except rbnb.InvalidFrame:
                        assert late == "refuse" and second < max(map(newest.get, names))
                    else:
                        assert late == "merge" or second >= max(map(newest.get, names))
                        newest |= {name: max(newest[name], second) for name in names}
        admin.delete("lab")


def test_a_late_run_is_continued(server, sink):
    with rbnb.Source("lab", server, late="merge") as lab:
        lab.flush({"x": [8, 9]}, time=8, rate=1)
        lab.flush({"x": [0, 1]}, time=0, rate=1)
        lab.flush({"x": [2, 3]}, rate=1)
        lab.flush({"x": []}, time=4, rate=1)
        lab.flush({"x": [4, 5]}, rate=1)
        with pytest.raises(rbnb.InvalidFrame, match=HINT):
            lab.flush({"x": [6, 7, 8, 9, 10]}, rate=1, late="refuse")
        lab.flush({"x": [6, 7]}, rate=1)
    assert samples_of(stored(sink)) == [(n * S, n) for n in range(10)]


@pytest.mark.parametrize("way", ["connected", "resent", "spooled"])
def test_each_frame_keeps_its_own_mode(server, relay, sink, folder, way):
    options = {"spool": folder, "wait": False} if way == "spooled" else {}
    if way == "spooled":
        relay.cut(refuse=True)
    with rbnb.Source("lab", relay, late="merge", **options) as lab:
        if way == "resent":
            relay.replies.clear()
        for second in range(50):
            lab.flush({"x": 9.0}, time=second)
            lab.flush({"x": 1.0}, time=second, late="replace")
            lab.flush({"x": 1.0}, time=second)  # a repeat
            lab.flush({"x": 1.0}, time=second, late="refuse")  # a second reading
        if way == "resent":
            until(lambda: sink.channels("lab/x") and values(sink))
            relay.cut()
    if way == "spooled":
        send(server, folder)
    assert samples_of(stored(sink)) == [(n // 2 * S, 1) for n in range(100)]


@alone
def test_bad_modes_are_refused_and_change_nothing(server, source, sink):
    for options, cause in [
        ({"late": "sort"}, "late 'sort' is not 'refuse', 'merge' or 'replace'"),
        ({"late": True}, "late True is not"),
        ({"backfill": True, "late": "refuse"}, "a backfill takes late 'merge' or 'replace'"),
        ({"backfill": True, "takeover": True}, "cannot take over"),
    ]:
        with pytest.raises(rbnb.InvalidArgument, match=cause):
            rbnb.Source("other", server, **options)
    source.flush({"x": 1}, time=5, late="merge")
    for _ in range(2):
        with pytest.raises(rbnb.InvalidArgument, match="late 'sort' is not"):
            source.flush({"x": 2}, time=6, late="sort")
    with pytest.raises(rbnb.InvalidFrame) as caught:
        source.flush({"x": 3}, time=4)
    assert "late=" not in cause_of(caught.value)
    source.sync()
    assert (values(sink), [each.name for each in sink.sources()]) == ([1], ["lab"])


def test_a_backfill_needs_the_time_of_every_sample(server, source, sink):
    with rbnb.Source("lab", server, backfill=True) as card:
        for second in range(4):
            card.flush({"x": 1.0}, time=second)
        frame = rbnb.ChannelMap()
        frame.put("x", 1.0, time=9)
        frame.put("new", 1.0)
        for data, options in [({"x": 1.0}, {}), ({"x": [1.0]}, {"rate": 1}), (frame, {})]:
            with pytest.raises(rbnb.InvalidFrame, match="a backfill needs the time of every"):
                card.flush(data, **options)
        card.flush({"x": [1.0]}, time=4, rate=1)
        card.flush({"x": [1.0]}, rate=1)
        for options in ({"rate": 1, "gap": True}, {"rate": 2}):
            with pytest.raises(rbnb.InvalidFrame, match="time= for the start of its run"):
                card.flush({"x": [1.0]}, **options)
    assert contents(sink.request("lab/*", last=math.inf)) == {"x": [(n * S, 1) for n in range(6)]}


@pytest.mark.parametrize("late", ["merge", "replace"])
def test_a_backfill_whose_acks_were_lost_stores_each_sample_once(relay, source, sink, late):
    with rbnb.Source("lab", relay, backfill=True, late=late) as card:
        for number in range(4):
            relay.replies.clear()
            card.flush({"x": number}, time=10 - number)
            until(lambda: sink.channels("lab/x") and len(values(sink)) > number)  # noqa: B023
            relay.cut()
            card.sync()
    assert (values(sink), card.repeats) == ([3, 2, 1, 0], 0)


def test_a_replace_that_is_resent_does_not_hide_what_was_merged_after_it(relay, source, sink):
    with rbnb.Source("lab", relay, backfill=True) as card:
        relay.replies.clear()
        card.flush({"x": [1, 3]}, times=[1, 3], late="replace")
        card.flush({"x": 2}, time=2)
        with pytest.raises(rbnb.Timeout):
            card.sync(timeout=0.3)
        until(lambda: sink.channels("lab/x"))
        relay.cut()
    assert values(sink) == [1, 2, 3]


def test_a_backfill_that_gets_ahead_costs_the_live_writer_nothing(server, relay, sink):
    with rbnb.Source("lab", relay) as live, rbnb.Source("lab", server, backfill=True) as card:
        live.flush({"x": [0]}, time=0, rate=1)
        card.flush({"x": 9}, time=9)
        card.sync()
        live.flush({"x": [1]}, rate=1)
        live.sync()
        relay.cut(refuse=True)
        live.flush({"x": [2]}, rate=1)
        relay.cut()
        live.sync()
        live.flush({"x": [3]}, rate=1)
    assert samples_of(stored(sink)) == [(n * S, n) for n in (0, 1, 2, 3, 9)]


def test_a_hidden_sample_makes_no_other_late(server, source, sink):
    source.flush({"x": [1, 9]}, times=[1, 9])
    source.close()
    with rbnb.Admin(server) as admin:
        admin.hide("lab/x", 9, None)
    with rbnb.Source("lab", server) as again:
        again.flush({"x": 2}, time=2)
    assert values(sink) == [1, 2]


@alone
def test_a_backfill_and_the_live_writer_keep_their_spools_apart(server, sink, folder):
    server.stop()
    with (
        rbnb.Source("lab", server, spool=folder, wait=False, backfill=True) as card,
        rbnb.Source("lab", server, spool=folder, wait=False) as live,
    ):
        live.flush({"x": 5}, time=5)
        card.flush({"x": 1}, time=1)
    with pytest.raises(rbnb.InvalidArgument, match="has frames of a backfill"):
        rbnb.Source("lab", server, spool=folder / "backfill", wait=False)
    server.start()
    with rbnb.Source("lab", server, spool=folder) as live:
        live.sync()
        assert values(sink) == [5]
        send(server, folder, backfill=True)
    assert (values(sink), rows(folder), rows(folder / "backfill")) == ([1, 5], 0, 0)


@pytest.mark.parametrize("backfill", [False, True])
def test_a_writer_whose_ring_is_renamed_loses_and_doubles_nothing(server, sink, backfill):
    with rbnb.Source("lab", server, backfill=backfill) as lab, rbnb.Admin(server) as admin:
        lab.register("x", unit="V")
        for number in range(30_000):
            lab.flush({"x": number}, time=number)
            if number % 10_000 == 5000:
                until(lambda: sink.channels("lab/x") and values(sink))
                admin.rename("lab", f"old{number // 10_000}")
    parts = [stored(sink, f"{name}/x") for name in ("old0", "old1", "old2", "lab")]
    assert np.concatenate([each.values for each in parts]).tolist() == list(range(30_000))
    assert {each.unit for each in parts} == {"V"}


@pytest.mark.parametrize("is_away", [False, True])
@pytest.mark.parametrize("correction", ["rename", "drop"])
def test_a_writer_whose_channel_is_gone_goes_on(server, relay, sink, correction, is_away):
    with rbnb.Source("lab", relay) as lab, rbnb.Admin(server) as admin:
        for name in ("x", "junk"):
            lab.register(name, unit="V")
        lab.flush({"x": 1, "junk": 1}, time=1)
        lab.sync()
        if is_away:
            relay.cut(refuse=True)
        admin.drop("lab/junk")
        admin.drop("lab/x") if correction == "drop" else admin.rename("lab/x", "lab/y")
        lab.flush({"x": 2}, time=2)
        if is_away:
            relay.cut()
    assert (nanoseconds(stored(sink)), stored(sink).unit) == ([2 * S], "V")
    assert len(sink.channels("lab/*")) == 1 + (correction == "rename")
