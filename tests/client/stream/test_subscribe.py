"""`Sink.subscribe`: where a stream starts, how it resumes, and what it reports as lost."""

import asyncio
import gc
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.client.stream.position import parse_position
from rbnb.server.handlers.follower import RingFollower
from tests.oracle import contents
from tests.processes import until
from tools.administration import clear_ring, delete_ring


def write(server, numbers, name="lab", **limits):
    with rbnb.Source(name, server, **limits) as source:
        for number in numbers:
            source.flush({"x": number}, time=number)


def take(stream, count, name="lab/x"):
    return [stream.get(timeout=30)[name].values.item() for _ in range(count)]


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({}, 10),
        ({"start": "now"}, 10),
        ({"start": "oldest"}, 0),
        ({"start": 4}, 4),
        ({"start": np.datetime64(4500, "ms")}, 5),
        ({"start": 12}, 12),
        ({"last": "3s"}, 7),
    ],
)
def test_where_it_starts(server, sink, options, first):
    write(server, range(10))
    stream = sink.subscribe("lab/x", **options)
    position = stream.position
    write(server, range(10, 15))
    assert take(stream, 15 - first) == list(range(first, 15))
    assert stream.get(timeout=0) is None
    assert take(sink.subscribe("lab/x", after=position), 1) == [first]


def test_a_start_that_has_expired_warns(server, sink):
    write(server, range(10), archive=3)
    with pytest.warns(rbnb.DataWarning, match="expired.*'lab/x'"):
        assert take(sink.subscribe("lab/x", start=2), 3) == [7, 8, 9]


def test_a_frame_says_where_it_is_from(source, sink):
    stream = sink.subscribe("lab/t*")
    source.flush({"other": 1}, time=1)
    source.register("temp", unit="°C")
    source.flush({"temp": 20, "other": 2}, time=2)
    frame = stream.get()
    assert (frame.source, frame.frames, frame.skipped) == ("lab", range(1, 2), 0)
    assert repr(frame) == (
        "<ChannelMap of 1 channel, frame 1 of 'lab'\n  lab/temp  20.0 °C, at 1970-01-01T00:00:02Z>"
    )
    assert ("lab/other" in frame, frame.get("lab/other")) == (False, None)
    assert contents(pickle.loads(pickle.dumps(frame))) == {"temp": [(2 * 10**9, 20)]}
    with pytest.raises(KeyError, match="did you mean 'lab/temp'"):
        frame["temp"]

    source.register("temp", unit="K")
    source.flush({"temp": 293}, time=3)
    assert (stream.get()["lab/temp"].unit, frame["lab/temp"].unit) == ("K", "°C")


def test_a_wildcard_gets_a_later_source_from_its_first_frame(server, sink):
    stream = sink.subscribe("*/x")
    write(server, range(3), "late")
    assert take(stream, 3, "late/x") == [0, 1, 2]


def test_a_source_that_came_while_the_sink_was_away_is_read_whole(server, sink):
    position = sink.subscribe("*/x").position
    write(server, range(3), "late")
    assert take(sink.subscribe("*/x", after=position), 3, "late/x") == [0, 1, 2]


def test_a_position_covers_what_was_handed_on_and_no_more(server, sink):
    write(server, range(100))
    position = None
    for first in range(0, 90, 9):
        where = {"after": position} if position else {"start": "oldest"}
        with sink.subscribe("lab/x", **where) as stream:
            assert take(stream, 9) == list(range(first, first + 9))
            position = stream.position


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"after": "nonsense"}, "not a stream's position"),
        ({"after": "rbnb1.eJyrrgUAAXUA"}, "not a stream's position"),
        ({"after": "rbnb2.abc"}, "version 'rbnb2'"),
        ({"start": "oldest", "last": 1}, "only one of"),
        ({"on_overrun": "ignore"}, "on_overrun 'ignore'"),
    ],
)
def test_bad_arguments(sink, options, cause):
    with pytest.raises(rbnb.InvalidArgument, match=cause):
        sink.subscribe("lab/x", **options)


def test_a_source_s_name_alone_means_all_its_channels(server, sink):
    streams = [sink.subscribe("lab"), sink.monitor("l?b")]
    recent = sink.rolling("lab")
    with pytest.raises(rbnb.NotFound, match="no source 'lab'"):
        sink.request("lab")
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 1, "deep/y": 2})
    names = ["lab/deep/y", "lab/x"]
    for stream in streams:
        assert sorted(stream.get(timeout=30)) == names
    until(lambda: sorted(recent.snapshot()) == names)
    assert sorted(sink.request("lab")) == sorted(sink.overview("*", last=1)) == names
    assert sorted(sink.rolling(["lab", "absent"]).snapshot()) == names
    assert [each.name for each in sink.channels("l*")] == names
    with pytest.raises(rbnb.NotFound, match="no source 'x'; did you mean 'lab/x'"):
        sink.overview(["lab", "x"])


def test_it_survives_cut_links_and_restarts(server, relay):
    with rbnb.Sink(relay) as sink:
        stream, seen = sink.subscribe("lab/x"), []
        for number, trouble in enumerate([relay.cut, server.restart] * 2):
            write(server, range(10 * number, 10 * number + 10))
            seen += take(stream, 5)
            trouble()
        assert seen + take(stream, 20) == list(range(40))


def bulk(server, count, **limits):
    """Far more than a stream and gRPC together fetch ahead."""
    with rbnb.Source("lab", server, cache=2, **limits) as source:
        for number in range(count):
            source.flush({"x": np.full(1 << 15, number)})


def test_a_subscriber_that_does_not_read_holds_up_no_source(server, sink):
    stream = sink.subscribe("lab/x")
    bulk(server, 400)
    assert [frame["lab/x"].values[0, -1] for frame in itertools.islice(stream, 400)] == [
        *range(400)
    ]


def test_overtaken_it_learns_exactly_what_it_lost(server, sink):
    stream = sink.subscribe("lab/x")
    bulk(server, 400, archive=20)
    expected = lost = 0
    while expected < 400:
        try:
            assert next(stream)["lab/x"].values[0, 0] == expected
            expected += 1
        except rbnb.Overrun as overrun:
            assert f"{overrun.lost:,} frames" in str(overrun)
            expected, lost = expected + overrun.lost, lost + overrun.lost
    assert stream.skipped == lost > 0


def test_skip_reports_a_loss_in_the_next_frame_even_after_a_resume(server, sink):
    write(server, range(2), archive=3)
    position = sink.subscribe("lab/x", start="oldest").position
    write(server, range(2, 10))
    clear_ring(server, "lab")
    stream = sink.subscribe("lab/x", after=position, on_overrun="skip")
    until(lambda: stream.get(timeout=0.01) or stream.skipped)
    resumed = sink.subscribe("lab/x", after=stream.position, on_overrun="skip")
    write(server, range(10, 12))
    for each in (stream, resumed):
        assert [(f.frames[0], f.skipped) for f in itertools.islice(each, 2)] == [(10, 10), (11, 0)]


@pytest.mark.parametrize(
    ("server", "how"),
    [("alone", "deleted"), ("cluster", "deleted"), ("alone", "lost with the server's memory")],
    indirect=["server"],
)
def test_a_replaced_ring_is_one_overrun_of_unknown_size(server, sink, how):
    stream = sink.subscribe("lab/x")
    write(server, range(3), archive=0)
    assert take(stream, 3) == [0, 1, 2]
    delete_ring(server, "lab") if how == "deleted" else server.restart()
    write(server, range(5, 7))
    with pytest.raises(rbnb.Overrun, match="replaced") as caught:
        stream.get()
    assert (caught.value.lost, caught.value.source) == (None, "lab")
    assert take(stream, 2) == [5, 6]


@pytest.mark.parametrize("mode", ["subscribe", "monitor"])
def test_a_stream_keeps_only_the_last_few_rings_that_are_deleted(server, sink, monkeypatch, mode):
    monkeypatch.setattr(RingFollower, "remembers_deleted", 2)
    stream = getattr(sink, mode)("*/x")
    for name in "abcdef":
        write(server, [1], name)
        assert take(stream, 1, f"{name}/x") == [1]
        delete_ring(server, name)
    (follower,) = (
        each for each in server.for_sinks._server._hub.watchers if isinstance(each, RingFollower)
    )
    until(lambda: sorted(follower.cursors) == ["e", "f"])
    assert not any(cursor.seen or cursor.known for cursor in follower.cursors.values())
    write(server, [2], "a")
    assert take(stream, 1, "a/x") == [2]
    if mode == "subscribe":
        assert sorted(parse_position(stream.position)) == ["a", "e", "f"]


def test_frames_of_other_channels_cannot_overtake_a_rare_one(server, sink):
    stream = sink.subscribe("lab/x")
    with rbnb.Source("lab", server, archive=10) as source:
        source.flush({"x": 1})
        for _ in range(50):
            source.flush({"fast": 0})
            source.sync()
        source.flush({"x": 2})
    assert take(stream, 2) == [1, 2]


def test_losing_only_frames_of_other_channels_is_no_overrun(server, sink):
    write(server, [0], archive=5)
    stream = sink.subscribe("*/x", start="oldest")
    assert take(stream, 1) == [0]
    position = stream.position
    for name in ("lab", "cam"):
        with rbnb.Source(name, server, archive=5) as source:
            for _ in range(500):
                source.flush({"image": b""})
    delete_ring(server, "cam")
    write(server, [], "cam")
    write(server, [1])
    assert take(stream, 1) == take(sink.subscribe("*/x", after=position), 1) == [1]


def test_a_loss_counts_even_if_the_channel_has_started_over(server, sink):
    write(server, [])
    position = sink.subscribe("lab/x").position
    write(server, [5, 6])
    clear_ring(server, "lab")
    write(server, [1])
    assert sink.subscribe("lab/x", after=position, on_overrun="skip").get().skipped == 2


def test_batches_hold_one_source_each_and_resume(server, sink):
    for name in ("a", "b"):
        write(server, range(500), name)
    stream = sink.subscribe("*/x", start="oldest")
    first = stream.get()
    seen = {"a": [], "b": []} | {first.source: [0]}
    for batch in stream.batches():
        values = batch[f"{batch.source}/x"].values.tolist()
        assert (list(batch.frames), len(batch)) == (values, 1)
        seen[batch.source] += values
        if sum(map(len, seen.values())) == 1000:
            break
    assert seen == {"a": list(range(500)), "b": list(range(500))}
    resumed = sink.subscribe("*/x", after=stream.position)
    write(server, [500], "a")
    assert take(resumed, 1, "a/x") == [500]


def test_async_iteration_and_blocking_calls_in_a_running_loop(server):
    async def main():
        with rbnb.Sink(server) as sink, rbnb.Server() as other:
            assert rbnb.Sink(other).sources() == []
            async with sink.subscribe("lab/x") as stream:
                with pytest.raises(TimeoutError):  # cancelling a wait loses nothing
                    await asyncio.wait_for(anext(stream), 0.01)
                writing = asyncio.create_task(asyncio.to_thread(write, server, range(3)))
                seen = [(await anext(stream))["lab/x"].values[0]]
                async for batch in stream.batches():
                    seen += list(batch["lab/x"].values)
                    if len(seen) == 3:
                        stream.close()
                await writing
            return seen, sink.request("lab/x")["lab/x"].values.tolist()

    assert asyncio.run(main()) == ([0, 1, 2], [2])


def test_closing_the_sink_ends_its_blocked_calls(source, sink):
    streams = [sink.subscribe("lab/x"), sink.monitor("lab/x")]
    with ThreadPoolExecutor() as pool:
        iterating, getting = pool.submit(list, streams[0]), pool.submit(streams[1].get)
        requesting = pool.submit(sink.request, "lab/x", wait=1000)
        assert sink.sources()[0].sinks == 2
        sink.close()
        assert iterating.result() == []
        assert type(getting.exception()) is type(requesting.exception()) is rbnb.Closed


def test_a_forgotten_stream_ends(source, sink):
    stream = sink.subscribe("lab/x")
    assert sink.sources()[0].sinks == 1
    del stream
    gc.collect()
    until(lambda: sink.sources()[0].sinks == 0)


def test_no_server(nowhere):
    with rbnb.Sink(nowhere) as sink:
        for call in (sink.subscribe, sink.monitor, sink.request, sink.channels):
            with pytest.raises(rbnb.Unavailable, match="rbnb serve"):
                call("lab/x")


def test_a_batch_tells_its_frames_apart(source, sink):
    source.flush({"a": [1, 2]}, rate=1e9)
    source.flush({"b": "x"})
    source.flush({"unwanted": 0})
    source.flush({"a": [3], "b": ["y"]}, rate=1e9)
    source.sync()
    found = {"lab/a": [], "lab/b": []}
    with sink.subscribe(list(found), start="oldest") as stream:
        while len(found["lab/b"]) < 2:
            batch = next(stream.batches()) if found["lab/a"] else next(stream)
            for name, series in batch.items():
                numbers, bounds = batch.frames_of(name)
                parts = (each.tolist() for each in np.split(series.values, bounds[1:-1]))
                found[name] += zip(numbers.tolist(), parts, strict=True)
    assert found == {"lab/a": [(0, [1, 2]), (3, [3])], "lab/b": [(1, ["x"]), (3, ["y"])]}
    with pytest.raises(rbnb.InvalidArgument, match="from a stream"):
        sink.request("lab/a").frames_of("lab/a")
