"""Random flushes, trims, restarts and reads through a real server, compared with a plain list."""

import math
import tempfile
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import rbnb
from rbnb.store.archive import record_parts
from rbnb.store.query import request as query
from tests.conftest import Restartable
from tests.oracle import ListRing, contents, nanoseconds, size_of
from tools.administration import clear_ring, resize_ring

VALUES = {
    "a": float,
    "b": float,
    "pair": lambda number: [float(number), -float(number)],
    "note": lambda number: "é" * (number % 4),
}
RATES = [Fraction(10**9), Fraction(10**9, 3), Fraction(3 * 10**9, 7), Fraction(2 * 10**9)]
REFERENCES = ["absolute", "newest", "oldest", "aligned", "after", "modified", "next", "previous"]

names = st.lists(st.sampled_from(list(VALUES)), min_size=1, unique=True)
steps = st.integers(0, 4)
frames = st.one_of(
    st.tuples(st.just("one"), names, steps),
    st.tuples(st.just("times"), names, st.lists(steps, min_size=1, max_size=6)),
    st.tuples(st.just("run"), names, st.tuples(st.sampled_from(RATES), st.integers(1, 8), steps)),
)


def moment(time):
    return np.datetime64(time, "ns")


class RingMachine(RuleBasedStateMachine):
    def __init__(self, parent, cache, archived):
        super().__init__()
        self.cache, self.archived = cache, archived
        self.folder = tempfile.TemporaryDirectory(dir=parent)
        self.server = Restartable(self.folder.name)
        self.sink = rbnb.Sink(self.server)
        self.source = None
        self.last = dict.fromkeys(VALUES, 0)
        self.runs = {}
        self.counter = 0

    def limits(self, count):
        return (
            {"cache": self.cache, "archive": count}
            if self.archived
            else {"cache": count, "archive": 0}
        )

    @initialize(count=st.integers(1, 40))
    def open(self, count):
        self.model = ListRing(count)
        self.source = rbnb.Source("lab", self.server, **self.limits(count))
        for name in VALUES:
            self.source.register(name)

    def teardown(self):
        if self.source:
            self.source.close()
        self.sink.close()
        self.server.stop()
        self.folder.cleanup()

    def values(self, name, count):
        self.counter += count
        return [VALUES[name](number) for number in range(self.counter - count, self.counter)]

    def flush_one(self, kind, chosen, timing):
        start = max(self.last[name] for name in chosen)
        frame, expected = rbnb.ChannelMap(), {}
        for name in chosen:
            run = self.runs.pop(name, None)
            if kind == "run":
                rate, count, step = timing
                # Step 0 continues the channel's run, if it has one of this rate.
                goes_on = run is not None and run[1] == rate and step == 0
                anchor, _, first = run if goes_on else (start + step, rate, 0)
                times = [anchor + math.floor(i * 10**9 / rate) for i in range(first, first + count)]
                self.runs[name] = anchor, rate, first + count
                given = {"rate": rate, "time": None if goes_on else moment(anchor)}
            else:
                times = (start + np.cumsum(timing)).tolist()
                given = {"times": np.array(times, "M8[ns]")}
            values = self.values(name, len(times))
            frame.put(name, values, **given)
            expected[name] = list(zip(times, values, strict=True))
            self.last[name] = times[-1]
        if kind == "one":
            row = {name: samples[0][1] for name, samples in expected.items()}
            self.source.flush(row, time=moment(start + timing))
        else:
            self.source.flush(frame)
        self.model.append(expected)

    @rule(
        bursts=st.lists(st.tuples(frames, st.integers(1, 5), st.booleans()), min_size=1, max_size=5)
    )
    def flush(self, bursts):
        for frame, repeats, sync_each in bursts:
            for _ in range(repeats):
                self.flush_one(*frame)
                if sync_each:
                    self.source.sync()

    @rule(count=st.integers(1, 40), max_bytes=st.sampled_from([math.inf, math.inf, 30, 500]))
    def resize(self, count, max_bytes):
        self.source.sync()
        resize_ring(self.server, "lab", **self.limits(count), max_bytes=max_bytes)
        self.model.max_frames, self.model.max_bytes = count, max_bytes
        self.model.trim()

    @precondition(lambda self: len(self.model.frames) > 20)
    @rule()
    def clear(self):
        self.source.sync()
        clear_ring(self.server, "lab")
        self.model.first = len(self.model.all)
        # A cleared channel that repeats a time is taken to start over, and forgets its past.
        self.last = {name: time + 1 for name, time in self.last.items()}
        self.runs.clear()

    @rule(reopen=st.booleans())
    def restart(self, reopen):
        if reopen:
            self.source.close()
        if not self.archived:  # it survives only by way of the archive
            if not reopen:
                self.source.sync()
            resize_ring(self.server, "lab", archive=self.model.max_frames)
        self.server.restart()
        if not self.archived:
            resize_ring(self.server, "lab", archive=0)
        if reopen:
            self.source = rbnb.Source("lab", self.server)
            self.runs.clear()

    @rule(
        chosen=names,
        cases=st.lists(
            st.tuples(
                st.sampled_from(REFERENCES),
                st.floats(0, 1.1),
                st.sampled_from([0, 0, 1, 2, 7, 30, math.inf]),
            ),
            min_size=4,
            max_size=8,
        ),
    )
    def request(self, chosen, cases):
        for reference, share, duration in cases:
            at = round(share * max(self.last.values()))
            by_offset = reference in ("newest", "oldest", "aligned")
            where = {"offset": f"{at}ns"} if by_offset else {"start": moment(at)}
            with warnings.catch_warnings(record=True, action="always") as caught:
                answer = self.sink.request(
                    [f"lab/{name}" for name in chosen],
                    reference=reference,
                    duration=duration / 1e9,
                    **where,
                )
            assert contents(answer) == self.model.request(chosen, reference, at, duration)
            truncated = [name for name in chosen if answer[f"lab/{name}"].truncated]
            assert len(caught) == (bool(truncated) and not by_offset)
            if reference == "absolute" and duration:
                for name in chosen:
                    gone = [time for time, _ in self.model.dropped(name)]
                    reached = bool(gone) and gone[0] < at + duration and gone[-1] >= at
                    assert (name in truncated) == reached

    @rule()
    def read_in_chunks(self):
        seen, reached = {name: [] for name in VALUES}, 0
        for chunk in self.sink.request_chunks("lab/*", reference="oldest", duration=math.inf):
            times = [time for series in chunk.values() for time in nanoseconds(series)]
            assert min(times, default=reached) >= reached
            reached = max(times, default=reached)
            for name, samples in contents(chunk).items():
                seen[name] += samples
        assert seen == {name: self.model.samples(name) for name in VALUES}

    @rule(chosen=names)
    def subscribe(self, chosen):
        with self.sink.subscribe([f"lab/{name}" for name in chosen], start="oldest") as stream:
            for number, frame in enumerate(self.model.frames, self.model.first):
                if expected := {name: frame[name] for name in chosen if name in frame}:
                    got = stream.get(timeout=30)
                    assert (got.frames, contents(got)) == (range(number, number + 1), expected)

    @invariant()
    def holds_exactly_the_newest_frames(self):
        self.source.sync()
        (info,) = self.sink.sources()
        assert (info.frames.start, info.frames.stop) == (self.model.first, len(self.model.all))
        assert info.bytes == sum(map(size_of, self.model.frames))
        for channel in self.sink.channels():
            times = [moment(time) for time, _ in self.model.samples(channel.name[4:])] or [None]
            assert channel.samples == len(self.model.samples(channel.name[4:]))
            assert (channel.oldest, channel.newest) == (times[0], times[-1])


@pytest.mark.parametrize(
    ("cache", "archived"),
    [(None, False), (1000, True), (0, True), (6, True)],
    ids=["memory", "cache", "archive", "both"],
)
def test_a_ring_equals_a_list(small_blocks, monkeypatch, tmp_path, cache, archived):
    monkeypatch.setattr(query, "MAX_SHARE", 64)
    # With all four channels, a sample of `pair` is too large to be read ahead.
    monkeypatch.setattr(record_parts, "PART_BYTES", 300)
    monkeypatch.setattr(query, "CHUNK_BYTES", 60)
    monkeypatch.setattr(query, "INSTANT_BYTES", 60)
    monkeypatch.setattr(query, "MIN_SHARE", 1)
    quick = settings(max_examples=settings().max_examples // 6, stateful_step_count=25)
    run_state_machine_as_test(lambda: RingMachine(tmp_path, cache, archived), settings=quick)
