"""Random writes, corrections, restarts and reads through a real server, compared with a list.

A source decides by itself which frames travel together. In two cases that shows in what is stored,
and then the machine syncs first: see `RingMachine.depends_on_batching`.
"""

import math
import random
import tempfile
import warnings
from collections import Counter
from fractions import Fraction
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import seed, settings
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
from rbnb.store.archive import block_record, record_parts
from rbnb.store.checking import check_archive
from rbnb.store.compaction import compactor, compression, consolidation
from rbnb.store.encoding import codecs
from rbnb.store.late import search
from rbnb.store.layers.sorted_copy import CopyReader
from rbnb.store.query import request as query
from tests.buckets import compare_overview
from tests.conftest import Restartable
from tests.oracle import REPLACED, ListRing, contents, nanoseconds, pairs
from tests.store.archives import compact

pytestmark = pytest.mark.filterwarnings("ignore::rbnb.DataWarning")

VALUES = {
    "a": float,
    "b": float,
    "pair": lambda number: [float(number), -float(number)],
    "note": lambda number: "é" * (number % 4),
}
# A channel can be renamed to any name of its own type.
TYPES = {name: name for name in VALUES} | {"b": "a", "c": "a", "duo": "pair", "memo": "note"}
RATES = [Fraction(10**9), Fraction(10**9, 3), Fraction(3 * 10**9, 7), Fraction(2 * 10**9)]
REFERENCES = ["absolute", "newest", "oldest", "aligned", "after", "modified", "next", "previous"]
DURATIONS = [0, 0, 1, 2, 7, 30, math.inf]

# Hypothesis favours small and equal values, and a short run of it would have few samples that
# overlap. So it chooses the kind of each step, and a seed for the details.
seeds = st.randoms(use_true_random=True)
kinds = st.sampled_from(["one", "times", "run", "again"])
writers = st.sampled_from(["refuse", "merge", "replace", "backfill merge", "backfill replace"])
bursts = st.lists(st.tuples(writers, kinds, st.integers(1, 8), seeds), min_size=1, max_size=5)


def moment(time):
    return np.datetime64(time, "ns")


def full(names):
    return [f"lab/{name}" for name in names]


def small_chunks(size):
    """Cut answers into many chunks. At 60 bytes, a sample of `pair` is too large to read ahead."""
    sizes = {"MAX_SHARE": size + 4, "CHUNK_BYTES": size, "INSTANT_BYTES": size, "MIN_SHARE": 1}
    return patch.multiple(query, **sizes)


class RingMachine(RuleBasedStateMachine):
    """Does the same to a server's ring and to a `ListRing`."""

    def __init__(self, parent, cache, archived):
        super().__init__()
        self.cache, self.archived = cache, archived
        self.folder = tempfile.TemporaryDirectory(dir=parent)
        self.server = Restartable(Path(self.folder.name))
        self.sink, self.admin = rbnb.Sink(self.server), rbnb.Admin(self.server)
        self.source = self.card = None
        self.rng = random.Random(0)
        self.last = Counter()  # by name, the latest time that has been written
        self.runs = {}
        self.counter = 1000
        self.span_ids = []  # the model knows a span by its place here
        self.synced_first = 0  # the ring's first frame at the last sync
        self.replacing = []  # the names, times and outcomes of the replaces since then

    def limits(self, count):
        return (
            {"cache": self.cache, "archive": count}
            if self.archived
            else {"cache": count, "archive": 0}
        )

    @initialize(count=st.sampled_from([30, 80, 12, 3, 1]), first=bursts, rng=seeds)
    def open(self, count, first, rng):
        self.model, self.rng = ListRing(count), rng
        self.source = rbnb.Source("lab", self.server, **self.limits(count))
        for name in VALUES:
            self.source.register(name)
            self.model.register(name)
        self.flush([("refuse", "times", 8, rng), *first])

    def teardown(self):
        for client in filter(None, [self.source, self.card, self.sink, self.admin]):
            client.close()
        self.server.stop()
        problems = check_archive(self.server.data).problems
        self.folder.cleanup()
        assert problems == []

    def some_channels(self, rng):
        names = sorted(self.model.latest)
        return rng.sample(names, rng.randint(1, len(names)))

    def some_time(self, rng, name=None):
        """Return a time that is usually among those of the samples that are held."""
        names = [name] if name else sorted(self.model.latest)
        held = [each.time for own in names for each in self.model.samples(own, hidden=True)]
        if held and rng.random() < 0.8:
            return max(rng.choice(held) + rng.choice([0, 0, 1, -1, -5]), 0)
        return rng.randint(0, max(self.last.values(), default=0) + 3)

    def sync(self):
        for source in filter(None, [self.source, self.card]):
            source.sync()
        self.synced_first, self.replacing = self.model.first, []

    def values(self, name, times, rng):
        """Return new values, or else those that follow from the times, and so may be repeats."""
        self.counter += len(times)
        numbers = range(self.counter - len(times), self.counter) if rng.random() < 0.5 else times
        return [VALUES[TYPES[name]](number) for number in numbers]

    def new_frame(self, kind, chosen, late, is_live, rng):
        """Return a frame's samples by channel, and the arguments that put each channel's times."""
        start = max(self.last[name] for name in chosen) + rng.choice([0, 0, 1, 2, 4, 40])
        if late != "refuse" and rng.random() < 0.85:
            start = self.some_time(rng, chosen[0])
        count, rate = 1 if kind == "one" else rng.choice([1, 2, 3, 5, 8, 20]), rng.choice(RATES)
        steps = [0, 1, 1, 2, 4] + [-3, 30] * (late != "refuse" and rng.random() < 0.3)
        given = np.abs(start + np.cumsum([0, *rng.choices(steps, k=count - 1)])).tolist()
        samples, timings = {}, {}
        for name in chosen:
            times, timings[name] = given, {"times": np.array(given, "M8[ns]")}
            if kind == "run":
                run = self.runs.pop(name, None) if is_live else None
                goes_on = run and rng.random() < 0.6
                if goes_on and late == "refuse":
                    goes_on = run[0] + run[2] * 10**9 // run[1] >= self.last[name]
                anchor, own_rate, first = run if goes_on else (start, rate, 0)
                times = [anchor + i * 10**9 // own_rate for i in range(first, first + count)]
                timings[name] = {"rate": own_rate, "time": None if goes_on else moment(anchor)}
                self.runs |= {name: (anchor, own_rate, first + count)} if is_live else {}
            elif is_live:
                self.runs.pop(name, None)
            samples[name] = list(zip(times, self.values(name, times, rng), strict=True))
        return samples, timings

    def old_frame(self, rng):
        """Return an earlier frame again, or a stretch of what a channel shows, perhaps changed."""
        frames = [frame.channels for frame in self.model.all[-40:] if frame.channels]
        samples = {name: pairs(own) for name, own in rng.choice(frames).items()} if frames else {}
        for name in samples:
            start = self.some_time(rng, name)
            if rng.random() < 0.3 and (shown := self.model.between(name, start, start + 9)):
                samples[name] = pairs(shown)
            if rng.random() < 0.2:
                time, _ = samples[name][place := rng.randrange(len(samples[name]))]
                samples[name][place] = time, *self.values(name, [time], rng)
            self.runs.pop(name, None)
        times = {name: [time for time, _ in own] for name, own in samples.items()}
        return samples, {name: {"times": np.array(own, "M8[ns]")} for name, own in times.items()}

    def depends_on_batching(self, samples, late):
        """Return whether it matters if this frame travels together with those before it.

        A message is compared with the ring before any of its frames pushes out old ones. And within
        one message, replacing frames that overlap each other are stored even if they are repeats.
        """
        depends = False
        for name, given in samples.items() if late != "refuse" else ():
            low, high = min(given)[0], max(given)[0]
            depends |= any(
                low <= s.time <= high for s in self.model.dropped(name, self.synced_first)
            )
            if late == "replace":
                is_repeat = not self.model.fresh(name, given, late)
                depends |= any(
                    name == other and low <= end and start <= high and (is_repeat or was_repeat)
                    for other, start, end, was_repeat in self.replacing
                )
        return depends

    def flush_one(self, source, late, kind, chosen, rng):
        is_live = source is self.source
        if kind == "again" and late != "refuse":
            samples, timings = self.old_frame(rng)
        else:
            samples, timings = self.new_frame(kind, chosen, late, is_live, rng)
        if not samples:
            return
        if self.depends_on_batching(samples, late):
            self.sync()
        if kind == "one":
            row = {name: own[0][1] for name, own in samples.items()}
            source.flush(row, time=moment(samples[chosen[0]][0][0]), late=late)
        else:
            frame = rbnb.ChannelMap()
            for name, own in samples.items():
                frame.put(name, [value for _, value in own], **timings[name])
            source.flush(frame, late=late)
        for name, own in samples.items():
            self.last[name] = max(self.last[name], max(own)[0])
            if late == "replace":
                is_repeat = not self.model.fresh(name, own, late)
                self.replacing.append((name, min(own)[0], max(own)[0], is_repeat))
        self.model.append(samples, late, backfill=not is_live)

    @rule(bursts=bursts)
    def flush(self, bursts):
        for writer, kind, count, rng in bursts:
            source, late = self.source, writer.removeprefix("backfill ")
            if late != writer:
                source = self.card = self.card or rbnb.Source("lab", self.server, backfill=True)
            chosen = self.some_channels(rng)
            if rng.random() < 0.2:  # perhaps one that has been renamed or dropped
                chosen = sorted({*chosen, rng.choice([*VALUES])})
            sync_each = rng.random() < 0.4
            for _ in range(count):
                self.flush_one(source, late, kind, chosen, rng)
                if sync_each:
                    self.sync()
            self.sync()

    @rule(rng=seeds)
    def mix(self, rng):
        """Take many small steps, so that even a short run has every kind next to every other."""
        for _ in range(6):
            late = rng.choice(["refuse", "merge", "merge", "replace"])
            writer = "backfill " * (late != "refuse" and rng.random() < 0.4) + late
            kind = rng.choice(["one", "times", "run", "again"])
            self.flush([(writer, kind, rng.randint(1, 5), rng)])
            steps = {self.compact: 4, self.hide: 3, self.unhide: 2, self.rename: 1, self.drop: 0.4}
            steps |= {self.request: 3, self.subscribe: 1}
            rng.choices([*steps], [*steps.values()])[0](rng)

    @rule(rng=seeds)
    def hide(self, rng):
        chosen, start = self.some_channels(rng), self.some_time(rng)
        end = start + rng.choice([1, 2, 6, 20, 60])
        start, end = rng.choices([(start, end), (None, end), (start, None)], [8, 1, 1])[0]
        edges = (None if time is None else moment(time) for time in (start, end))
        self.span_ids.append(self.admin.hide(full(chosen), *edges, reason="bad").id)
        self.model.hide(chosen, start or 0, end or math.inf, len(self.span_ids) - 1)

    @rule(rng=seeds)
    def unhide(self, rng):
        if spans := self.model.spans():
            # Replacing frames may share a span, so those spans are undone all at once.
            replaced = [each.id for each in self.admin.hidden("lab") if each.reason == REPLACED]
            span = rng.choice(spans)
            for span_id in replaced if span == REPLACED else [self.span_ids[span]]:
                self.admin.unhide(span_id)
            self.model.unhide(span)

    @rule(rng=seeds)
    def rename(self, rng):
        old = rng.choice(sorted(self.model.latest))
        new = rng.choice([name for name in TYPES if TYPES[name] == TYPES[old] and name != old])
        if new in self.model.latest:
            with pytest.raises(rbnb.InvalidArgument, match="exists already"):
                self.admin.rename(*full([old, new]))
            return
        self.admin.rename(*full([old, new]))
        self.model.rename(old, new)
        self.last[new] = max(self.last[new], self.last[old])

    @rule(rng=seeds)
    def drop(self, rng):
        if len(self.model.latest) > 2:
            name = rng.choice(sorted(self.model.latest))
            self.admin.drop(f"lab/{name}")
            self.model.drop(name)

    @rule(rng=seeds)
    def compact(self, rng):
        compact(self.server, seal=rng.random() < 0.5)

    @rule(count=st.integers(1, 80), max_bytes=st.sampled_from([math.inf, math.inf, 30, 2000]))
    def resize(self, count, max_bytes):
        self.admin.resize("lab", **self.limits(count), max_bytes=max_bytes)
        self.model.max_frames, self.model.max_bytes = count, max_bytes
        self.model.trim()

    @precondition(lambda self: len(self.model.frames) > 25)
    @rule()
    def clear(self):
        self.admin.clear("lab")
        self.model.clear()
        self.runs.clear()

    @rule(reopen=st.booleans())
    def restart(self, reopen):
        self.card = self.card and self.card.close()
        if reopen:
            self.source.close()
        if not self.archived:  # it survives only by way of the archive
            self.admin.resize("lab", archive=self.model.max_frames)
            if not self.model.holds_dropped_channel:  # that would then count for nothing
                compact(self.server, seal=False)
        self.server.restart()
        if not self.archived:
            self.admin.resize("lab", archive=0)
        if reopen:
            self.source = rbnb.Source("lab", self.server)
            self.runs.clear()

    def check_window(self, chosen, reference, at, duration, hidden, points):
        by_offset = reference in ("newest", "oldest", "aligned")
        window = {"reference": reference, "duration": duration / 1e9, "hidden": hidden}
        window |= {"offset": f"{at}ns"} if by_offset else {"start": moment(at)}
        with warnings.catch_warnings(record=True, action="always") as caught:
            answer = self.sink.request(full(chosen), **window)
        expected = self.model.request(chosen, reference, at, duration, hidden)
        assert contents(answer) == {name: each.samples for name, each in expected.items()}, window
        truncated = [name for name in chosen if answer[f"lab/{name}"].truncated]
        assert len(caught) == (bool(truncated) and not by_offset)
        for name, each in expected.items():
            assert each.truncated in (None, name in truncated), (name, window)
        if points:
            overviews = self.sink.overview(full(chosen), points=points, **window)
            compare_overview(overviews, answer, points)

    @rule(rng=seeds)
    def request(self, rng):
        for reference in REFERENCES:
            at = self.some_time(rng)
            if reference in ("newest", "oldest", "aligned"):
                at = rng.choice([0, 0, 1, 5, abs(at - self.some_time(rng))])
            hidden, points = rng.random() < 0.3, rng.choice([0, 0, 0, 1, 3, 10, 500])
            duration = rng.choice(DURATIONS)
            with small_chunks(rng.choice([60, 600, 6000] if duration > 7 else [60])):
                self.check_window(self.some_channels(rng), reference, at, duration, hidden, points)

    @rule(hidden=st.booleans())
    def read_in_chunks(self, hidden):
        seen, reached = {name: [] for name in self.model.latest}, 0
        with small_chunks(60):
            chunks = [*self.sink.request_chunks("lab/*", last=math.inf, hidden=hidden)]
        for chunk in chunks:
            times = [time for series in chunk.values() for time in nanoseconds(series)]
            assert min(times, default=reached) >= reached
            reached = max(times, default=reached)
            for name, samples in contents(chunk).items():
                seen[name] += samples
        assert seen == {name: pairs(self.model.samples(name, hidden)) for name in seen}

    @rule(rng=seeds)
    def subscribe(self, rng):
        chosen = self.some_channels(rng)
        with self.sink.subscribe(full(chosen), start="oldest") as stream:
            for number, frame in enumerate(self.model.frames, self.model.first):
                own = {name: pairs(each) for name, each in frame.channels.items() if name in chosen}
                if own:
                    got = stream.get(timeout=30)
                    assert (got.frames, contents(got)) == (range(number, number + 1), own)
                    assert (got.late, got.backfill) == (frame.late, frame.backfill)

    @invariant()
    def holds_exactly_the_newest_frames(self):
        self.sync()
        model, (info,) = self.model, self.sink.sources()
        assert (info.frames.start, info.frames.stop) == (model.first, len(model.all))
        assert (info.bytes, info.repeats) == (model.nbytes, model.repeats)
        channels = {each.name.removeprefix("lab/"): each for each in self.sink.channels()}
        assert channels.keys() == model.latest.keys()
        for name, channel in channels.items():
            times = [moment(each.time) for each in model.samples(name)] or [None]
            assert channel.samples == len(model.samples(name, hidden=True))
            assert (channel.oldest, channel.newest) == (times[0], times[-1])

    @invariant()
    def shows_all_in_order(self):
        hidden, points = self.rng.random() < 0.2, self.rng.choice([1, 2, 4, 9])
        self.check_window(sorted(self.model.latest), "absolute", 0, math.inf, hidden, points)


def count_calls(monkeypatch, owner, name, calls):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.update([name]) or function(*args))


@pytest.mark.parametrize(
    ("cache", "archived"),
    [(None, False), (1000, True), (0, True), (6, True)],
    ids=["memory", "cache", "archive", "both"],
)
def test_a_ring_equals_a_list(small_blocks, monkeypatch, tmp_path, cache, archived):
    monkeypatch.setattr(record_parts, "PART_BYTES", 300)
    # Tiny blocks do not shrink, and would stay raw. They are compressed only by the rule `compact`.
    monkeypatch.setattr(compression, "_WORTHWHILE", math.inf)
    monkeypatch.setattr(codecs, "_WORTHWHILE", math.inf)
    monkeypatch.setattr(compactor, "FRESH_SECONDS", math.inf)
    monkeypatch.setattr(consolidation, "COPY_BYTES", 150)
    monkeypatch.setattr(consolidation, "STEP_SAMPLES", 40)
    monkeypatch.setattr(search, "FREE_MISSES", 0)  # so that even small rings get sample indexes
    monkeypatch.setattr(search, "BUILD_COST", 0.1)
    calls = Counter()
    count_calls(monkeypatch, block_record, "expand_column", calls)
    count_calls(monkeypatch, CopyReader, "samples", calls)

    def machine():
        return RingMachine(tmp_path, cache, archived)

    if settings().derandomize:  # then each kind of ring has cases of its own
        machine = seed(f"cache {cache}")(machine)
    quick = settings(max_examples=settings().max_examples // 16, stateful_step_count=20)
    run_state_machine_as_test(machine, settings=quick)
    assert calls["samples"], "no sorted copy was read"
    assert calls["expand_column"] or not archived, "no compressed block was read"
