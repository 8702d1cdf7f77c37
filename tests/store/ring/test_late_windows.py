"""What windows say of dropped samples and of units, once samples have come late."""

import itertools
import math
import time

import numpy as np
import pytest

import rbnb
from rbnb.model.window import Window
from rbnb.store import OverviewQuery, RequestQuery, spans_of
from rbnb.store.compaction.compression import Seal
from rbnb.store.ring import hidden, metadata
from tests.store.archives import at, compact, store_of, values

pytestmark = pytest.mark.filterwarnings("ignore::rbnb.DataWarning")


def put(server, seconds, unit=None, value=None, **options):
    """Write one frame for each time."""
    with rbnb.Source("lab", server, **{"late": "merge"} | options) as source:
        if unit:
            source.register("x", unit=unit)
        for second in seconds:
            source.flush({"x": second if value is None else value}, time=second)


def window(sink, start, end):
    return sink.request("lab/x", start=start, end=end)["lab/x"]


@pytest.mark.parametrize("blocks", ["one", "several"])
def test_a_filled_hole_is_not_truncated_when_the_samples_around_it_have_gone(
    server, sink, admin, request, blocks
):
    if blocks == "several":
        request.getfixturevalue("small_blocks")
    put(server, [*range(20), *range(100, 120)], cache=1)
    put(server, range(40, 60))
    admin.resize("lab", archive=20)
    server.restart()
    assert values(sink) == [*range(40, 60)]
    windows = [(30, 70), (19, 70), (30, 101), (120, 130)]
    assert [window(sink, *each).truncated for each in windows] == [False, True, True, False]
    put(server, range(200, 210))  # now half of the backfill has gone too
    assert [window(sink, *each).truncated for each in [(49, 70), (50, 70)]] == [True, False]


def test_a_stamp_from_the_future_spoils_nothing_once_it_is_dropped_or_hidden(server, sink, admin):
    put(server, [1, 3000, *range(2, 12)])
    assert sink.request("lab/x")["lab/x"].values.tolist() == [3000]
    span = admin.hide("lab/x", 2999, 3001)
    put(server, [12], late="refuse")
    assert sink.request("lab/x", last=3)["lab/x"].values.tolist() == [10, 11, 12]
    admin.unhide(span.id)
    admin.resize("lab", archive=11)
    newest = sink.request("lab/x", last=3)["lab/x"]
    assert (newest.values.tolist(), newest.truncated) == ([10, 11, 12], False)


def test_a_channel_that_is_wholly_hidden_is_not_truncated_and_aligns_nothing(server, sink, admin):
    put(server, [1, 2, 3])
    with rbnb.Source("lab", server) as source:
        source.flush({"y": 0}, time=3000)
    admin.hide("lab/y", None, None)
    oldest = sink.request("lab/y", reference="oldest", duration=math.inf)["lab/y"]
    assert (len(oldest), oldest.truncated) == (0, False)
    aligned = sink.request("lab/*", reference="aligned", last=2)
    assert [each.values.tolist() for each in aligned.values()] == [[2, 3], []]


def test_a_replace_is_no_repeat_if_it_changes_the_values_at_one_time(server, sink):
    for given in [1, 1, 2], [1, 2, 2], [2, 2, 1], [2, 2, 1]:
        with rbnb.Source("lab", server, late="replace") as source:
            source.flush({"x": given}, times=at([5, 5, 5]))
        assert values(sink) == given
    assert sink.sources("lab")[0].repeats == 3


@pytest.mark.parametrize("reference", ["newest", "aligned"])
def test_the_last_minutes_are_those_of_the_present_after_a_stamp_from_the_future(
    server, sink, reference
):
    now = int(time.time())

    def last():
        found = sink.request("lab/x", last="1min", reference=reference)["lab/x"]
        assert sink.overview("lab/x", last="1min", reference=reference)["lab/x"].count.sum() == len(
            found
        )
        return (found.values - now).tolist()

    put(server, [now - 100, now - 20, now + 3000])
    assert last() == [3000]  # so far it could be a forecast
    put(server, [now - 10])
    assert last() == [-20, -10, 3000]


def test_a_new_unit_holds_for_what_follows_a_stamp_from_the_future(server, sink):
    put(server, [1, 3000, 2], unit="V")
    put(server, [3, 4], unit="kN")
    put(server, [5])
    assert [window(sink, *each).unit for each in [(1, 3), (3, 6)]] == ["V", "kN"]


def test_a_backfill_gives_its_unit_to_its_gap_alone(server, sink):
    put(server, [1, 2, 100, 101], unit="°C")
    put(server, [50, 40, 60], unit="°F", backfill=True)
    put(server, [150], unit="K", backfill=True)
    put(server, [151])
    windows = [(0, 3), (40, 61), (100, 102), (150, 151), (151, 152)]
    assert [window(sink, *each).unit for each in windows] == ["°C", "°F", "°C", "K", "°C"]
    assert (window(sink, 0, 102).unit, window(sink, 0, 102).units) == (None, ["°C", "°F"])


def test_another_unit_among_stored_samples_is_refused_unless_it_replaces_them(server, sink):
    put(server, range(10), unit="V")

    def send(late):
        with rbnb.Source("lab", server, backfill=True, late=late) as source:
            source.register("x", unit="kN")
            source.flush({"x": [0.5, 0.6]}, times=at([3, 5]))

    with pytest.raises(rbnb.InvalidFrame, match=r"has samples in 'V' .* others in 'kN'"):
        send("merge")
    assert (values(sink), window(sink, 0, 10).units) == ([*range(10)], ["V"])
    send("replace")
    assert [window(sink, *each).unit for each in [(0, 3), (3, 6), (6, 10)]] == ["V", "kN", "V"]


def test_a_unit_is_filled_in_for_the_past_and_survives_a_clear(server, sink, admin):
    put(server, [1])
    put(server, [2], unit="V")
    assert window(sink, 0, 3).units == ["V"]
    put(server, [3], unit="kN")
    admin.clear("lab")
    put(server, [1])
    assert window(sink, 0, 3).units == ["kN"]


def test_the_history_is_bounded_and_never_gives_a_wrong_unit(server, sink, monkeypatch):
    monkeypatch.setattr(metadata, "MAX_VERSIONS", 4)
    for second in range(6):
        put(server, [second], unit=["V", "mV"][second % 2])
    server.restart()
    units = [window(sink, second, second + 1).unit for second in range(6)]
    assert units == ["V", "mixed", "mixed", "mixed", "mixed", "mV"]


def test_rewriting_row_by_row_makes_few_spans_and_doing_it_again_none(server, sink, admin):
    put(server, range(3000))
    for _ in range(2):
        put(server, range(1000, 3000), value=-1, late="replace")
        assert values(sink) == [*range(1000), *[-1] * 2000]
        assert 0 < len(admin.hidden("lab")) < 200
        assert len(sink.request("lab/x", last=math.inf, hidden=True)["lab/x"]) == 5000


def test_spans_are_limited_and_go_with_their_frames(server, sink, admin, monkeypatch):
    monkeypatch.setattr(hidden, "MAX_SPANS", 2)
    put(server, range(10), archive=10)
    admin.hide("lab", 0, 1), admin.hide("lab", 2, 3)
    with pytest.raises(rbnb.InvalidArgument, match="can have 2 hidden"):
        admin.hide("lab", 4, 5)
    with pytest.raises(rbnb.InvalidFrame, match="can have 2 hidden"):
        put(server, [5], value=0, late="replace")
    assert values(sink) == [1, *range(3, 10)]
    put(server, range(10, 20))
    compact(server)
    server.restart()
    assert admin.hidden("lab") == []


@pytest.mark.parametrize("kind", ["request", "overview"])
def test_replaced_samples_can_be_read_while_the_ring_drops_others(server, small_blocks, kind):
    seconds = np.arange(20_000).reshape(20, -1)
    with rbnb.Source("lab", server, late="replace", archive=30, cache=1) as source:

        def write(frames, value):
            for frame in frames:
                source.flush({"x": np.full(1000, value)}, times=at(frame))
                source.sync()

        write(seconds, 0.0)
        write(seconds[:10], 1.0)
        write(seconds[:12] + 20_000, 2.0)  # the ring drops the samples that were replaced
        compact(server)
        store, asked = store_of(server), Window.parse(start=0, end=10_000)
        with store.snapshot() as snapshot:
            spans = spans_of({"lab/x": snapshot.view("lab").channel("x")}, asked)
            query = RequestQuery(spans, 0.001) if kind == "request" else OverviewQuery(spans, 50)
        count = 0
        for step in itertools.count():
            with store.snapshot() as snapshot:
                if kind == "request":
                    count += sum(each.timing.count for each in query.next_chunk(snapshot, 0.001))
                else:
                    count += sum(each.count.sum() for each in query.next_overviews(snapshot, 0.001))
            if query.finished:
                break
            if not step:
                write(seconds[:1] + 40_000, 3.0)
    assert step > 0
    assert count == 10_000


def test_a_window_with_no_end_is_truncated_if_later_samples_have_gone(server, sink):
    put(server, range(100, 110), archive=10)
    put(server, range(10), backfill=True)
    windows = [
        {"last": math.inf},
        {"reference": "after", "start": 5, "duration": math.inf},
        {"reference": "after", "start": 50, "duration": math.inf},
        {"reference": "after", "start": 109, "duration": math.inf},
        {"last": math.inf, "offset": 1},
    ]
    found = [sink.request("lab/x", **each)["lab/x"] for each in windows]
    assert [len(each) for each in found] == [10, 4, 0, 0, 9]
    assert [each.truncated for each in found] == [True, True, True, False, False]


def test_channels_that_are_replaced_together_share_the_work_on_their_mask(
    server, sink, monkeypatch
):
    calls, overlaid = [], hidden.Mask.overlaid
    monkeypatch.setattr(hidden.Mask, "overlaid", lambda *a: calls.append(1) or overlaid(*a))
    names = [f"c{number}" for number in range(20)]
    with rbnb.Source("lab", server, late="replace") as source:
        source.flush(dict.fromkeys(names, np.zeros(12)), times=at(range(12)))
        for second in range(12):
            source.sync()
            source.flush(dict.fromkeys(names if second < 10 else ["c0"], 1.0), time=second)
    assert len(calls) < 30  # each channel by itself would make 20 for each row
    assert (values(sink, "lab/c0"), values(sink, "lab/c1")) == ([1] * 12, [1] * 10 + [0, 0])


def test_a_replace_is_a_repeat_if_its_values_at_one_time_lie_in_several_layers(server, sink):
    (store := store_of(server)).compactor.close()
    # A fragment that is not sorted goes to a higher layer than the sorted one after it.
    for value, seconds in enumerate([(9, 5, 3), (5,)]):
        put(server, seconds, value=value)
        store.submit(Seal("lab")).result()
    with rbnb.Source("lab", server, late="replace") as source:
        source.flush({"x": [0, 1]}, times=at([5, 5]))
    assert (source.repeats, values(sink)) == (2, [0, 0, 1, 0])


def test_a_few_stray_samples_are_spliced_into_a_long_stretch(server, sink):
    strays = [1000.5, 7000, 7000.5, 20_000]
    with rbnb.Source("lab", server, late="merge") as source:
        source.flush({"x": [-1.0] * 4}, times=strays)
        source.flush({"x": np.arange(10_000.0)}, times=np.arange(10_000))
    x = sink.request("lab/x", last="inf")["lab/x"]
    assert np.flatnonzero(x.values == -1).tolist() == [1001, 7001, 7003, 10_003]
    assert x.values[x.values >= 0].tolist() == [*range(10_000)]
    # With no sample at the time of another, nothing needs sorting.
    x = sink.request("lab/x", start=0, end=6000)["lab/x"]
    assert x.values.tolist() == [*range(1001), -1, *range(1001, 6000)]
