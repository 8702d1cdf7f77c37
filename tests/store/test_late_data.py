"""The store against a plain list, with samples that come late, again, or in place of others."""

import logging
import random
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

from rbnb.model.block import LATE, Block, Track, merge
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers, Strings
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.limits import UNLIMITED, LimitsRequest
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND
from rbnb.model.timing import Run, Timing
from rbnb.model.window import Window
from rbnb.store import (
    Append,
    Clear,
    DropChannel,
    Hide,
    LateMode,
    LatePolicy,
    LocalStore,
    Open,
    OverviewQuery,
    RenameChannel,
    RequestQuery,
    Resize,
    Unhide,
    check_archive,
    rebuild_summaries,
    spans_of,
)
from rbnb.store.compaction import consolidation
from rbnb.store.late import search
from rbnb.store.layers import samples
from rbnb.store.query import request
from rbnb.store.ring import ring

SPAN = 400  # the samples' times lie within about so many nanoseconds


class Sample(NamedTuple):
    time: int
    frame: int
    value: int


class Model:
    """What the ring should hold, in lists."""

    def __init__(self):
        self.samples = {}  # by channel, in order of arrival; also those that have been dropped
        self.newest = {}
        self.spans = {}  # by id: channel, low, high, before
        self.late = set()
        self.first = self.end = self.repeats = 0

    def held(self, name, hidden=False):
        spans = [] if hidden else [span[1:] for span in self.spans.values() if span[0] == name]
        return sorted(
            (
                each
                for each in self.samples.get(name, ())
                if each.frame >= self.first
                and not any(a <= each.time <= b and each.frame < end for a, b, end in spans)
            ),
            key=lambda each: each[:2],
        )

    def append(self, names, times, values, mode):
        is_stored = False
        for name in names:
            rows, newest = (
                sorted(zip(times, values, strict=True), key=lambda r: r[0]),
                self.newest.get(name),
            )
            low, high = rows[0][0], rows[-1][0]
            if mode is LateMode.REPLACE:
                shown = [(s.time, s.value) for s in self.held(name) if low <= s.time <= high]
                if shown == rows:
                    rows = []
                else:
                    self.spans[object()] = name, low, high, self.end
            elif newest is not None and low < newest + (mode is LateMode.MERGE):
                stored = {(each.time, each.value) for each in self.held(name, hidden=True)}
                rows = [row for row in rows if row not in stored]
            self.repeats += len(times) - len(rows)
            if rows:
                if newest is not None and rows[0][0] < newest:
                    self.late.add(self.end)
                self.newest[name] = max(rows[-1][0], newest or 0)
                self.samples.setdefault(name, []).extend(Sample(t, self.end, v) for t, v in rows)
                is_stored = True
        self.end += is_stored

    def rename(self, name, new_name):
        for table in (self.samples, self.newest):
            table[new_name] = table.pop(name, None) or ([] if table is self.samples else None)
        self.spans = {
            id: (new_name if s[0] == name else s[0], *s[1:]) for id, s in self.spans.items()
        }


def frame_block(number, names, timing, values):
    numbers = [name for name in names if "text" not in name]
    columns = [
        Strings.of(n, SampleType("text"), [b"%d" % v for v in values]) for n in names if "text" in n
    ]
    if numbers:
        array = np.array([values] * len(numbers), np.int32)
        columns.append(Numbers(tuple(numbers), SampleType("int32"), array))
    return Block(number, 1, [Track(FrameLayout.even(1, len(values)), timing, tuple(columns))])


def rows_of(timing, column, row=0):
    values = column.values(row, 0, len(column))
    return [*zip(timing.to_array().tolist(), map(int, values), strict=True)]


class Trial:
    def __init__(self, folder, seed):
        self.folder, self.random, self.model = folder, random.Random(seed), Model()
        self.names = ["a", "b", "text"]
        self.clock, self.replaced = 0, False
        self.start()
        self.archived = seed % 4 > 0
        limits = (
            LimitsRequest(cache=5, archive=UNLIMITED) if self.archived else LimitsRequest(10**6, 0)
        )
        self.submit(Open("s", limits))

    def start(self):
        self.store = LocalStore(self.folder, UNLIMITED, UNLIMITED, logging.getLogger("test"))

    def submit(self, change):
        changed = self.store.submit(change).result()
        self.model.first = changed.first
        return changed

    def some_frame(self):
        pick, count = self.random, self.random.choice([1, 1, 2, 5, 20])
        start = self.clock if pick.random() < 0.4 else pick.randrange(SPAN)
        if pick.random() < 0.4:
            timing = Timing([Run(start, Fraction(SECOND, pick.choice([1, 2])), 0, count)])
        else:
            spread = pick.choice([1, 10, 200])
            timing = Timing([np.array([start + pick.randrange(spread) for _ in range(count)])])
        self.clock += pick.randrange(3) + (
            timing.limits[1] - start if start == self.clock and count < 5 else 0
        )
        names = self.names if pick.random() < 0.6 else pick.sample(self.names, pick.randint(1, 2))
        return names, timing, [pick.choice([0, 0, 0, 1]) for _ in range(count)]

    def write(self):
        mode = self.random.choice([LateMode.KEEP, LateMode.MERGE, LateMode.MERGE, LateMode.REPLACE])
        frames = [self.some_frame() for _ in range(self.random.choice([1, 1, 3, 10]))]
        if mode is LateMode.REPLACE:
            # Frames of one block that overlap each other are stored even if they change nothing.
            limits = [timing.limits for _, timing, _ in frames]
            frames = [
                frame
                for place, frame in enumerate(frames)
                if not any(
                    a <= limits[place][1] and limits[place][0] <= b for a, b in limits[:place]
                )
            ]
        block = merge([frame_block(number, *frame) for number, frame in enumerate(frames)])
        block = block.with_tracks(track.with_sorted_frames() for track in block.tracks)
        for names, timing, values in frames:
            self.model.append(names, timing.to_array().tolist(), values, mode)
        changed = self.submit(Append("s", policy=LatePolicy(mode), block=block))
        assert (changed.end, changed.repeats) == (self.model.end, self.model.repeats)

    def known(self):
        return [name for name in self.names if name in self.store.rings["s"].catalog.channels]

    def hide(self):
        if names := self.known():
            name, low = self.random.choice(names), self.random.randrange(SPAN)
            change = Hide("s", [name], low, low + self.random.choice([0, 5, 100]), "")
            span = change.span_in(self.submit(change))
            self.model.spans[span.id] = name, span.low, span.high, self.model.end

    def unhide(self):
        if ids := [id for id in self.model.spans if isinstance(id, str)]:
            self.submit(Unhide("s", id := self.random.choice(ids)))
            del self.model.spans[id]

    def rename(self):
        if names := self.known():
            name = self.random.choice(names)
            free = ["text", "text2"] if "text" in name else ["a", "b", "c"]
            new_name = next(each for each in free if each not in self.names)
            self.submit(RenameChannel("s", name, new_name))
            self.model.rename(name, new_name)
            self.names[self.names.index(name)] = new_name

    def drop(self):
        if names := self.known():
            self.submit(DropChannel("s", name := self.random.choice(names)))
            self.model.rename(name, None)

    def trim(self):
        frames = self.random.choice([20, 60, 10**6])
        self.archived ^= self.random.random() < 0.2
        self.submit(
            Resize("s", LimitsRequest(5, frames) if self.archived else LimitsRequest(frames, 0))
        )

    def clear(self):
        self.submit(Clear("s"))
        self.model.newest, self.model.samples = {}, {}

    def compact(self):
        self.store.compactor.catch_up(seal=self.random.random() < 0.3)

    def restart(self):
        if self.archived:
            self.store.close()
            assert not check_archive(self.folder).problems
            if self.random.random() < 0.3:
                rebuild_summaries(self.folder, lambda nbytes: None)
            self.start()

    def check_window(self):
        pick, hidden = self.random, self.random.random() < 0.2
        low = pick.choice([MIN_TIME, pick.randrange(SPAN)])
        end = pick.choice([MAX_TIME, max(low, 0) + pick.randrange(SPAN // 2)])
        window = Window("absolute", low, end=end, hidden=hidden)
        with self.store.snapshot() as snapshot:
            views = {f"s/{name}": snapshot.view("s").channel(name) for name in self.known()}
            spans = spans_of(views, window)
            query, overview = (
                RequestQuery(spans, 1e-4),
                OverviewQuery(spans, pick.choice([1, 7, 500])),
            )
            for view, span in spans.values():
                self.check_view(view, span, hidden)
        got, overviews = {name: [] for name in views}, []
        while not (query.finished and overview.finished):
            if pick.random() < 0.1:
                self.compact()
            with self.store.snapshot() as snapshot:
                for piece in query.next_chunk(snapshot, 1e-4):
                    got[piece.column.names[0]] += rows_of(*piece)
                overviews += overview.next_overviews(snapshot, pick.choice([1, 0.002]))
        for found in overviews:
            held = self.model.held(found.name[2:], hidden)
            rows = [(each.time, each.value) for each in held if low <= each.time < end]
            assert got[found.name] == rows
            counts, sums = np.zeros((2, len(found)))
            for time, value in rows:
                bucket = found.times.view(np.int64).searchsorted(time, "right") - 1
                counts[bucket] += 1
                sums[bucket] += value
            assert found.count.tolist() == counts.tolist()
            if "text" not in found.name:
                assert np.allclose(np.nan_to_num(found.mean * found.count), sums)

    def check_view(self, view, span, hidden):
        model, time = self.model, self.random.randrange(SPAN)
        held = model.held(view.name, hidden)
        assert view.samples == len(model.held(view.name, hidden=True))
        assert view.first_from(time) == next((s.time for s in held if s.time >= time), None)
        earlier = [(each.time, each.value) for each in held if each.time <= time]
        found = view.sample_until(time)
        assert (rows_of(found.timing, found.column) if found else []) == earlier[-1:]
        assert not held or view.newest == held[-1].time
        frames = [each.frame for each in held if each.time >= time]
        assert view.first_frame_from(time) == min(frames, default=model.end)
        dropped = [each for each in model.samples.get(view.name, ()) if each.frame < model.first]
        assert span.truncated or not any(span.low <= each.time <= span.high for each in dropped)

    def check_frames(self):
        model, names = (
            self.model,
            frozenset(self.random.sample(self.names, self.random.randint(1, 3))),
        )
        names &= set(self.known())
        got, late, first = {name: [] for name in names}, set(), model.first
        with self.store.snapshot() as snapshot:
            while first < model.end:
                block = snapshot.view("s").read(first, model.end, 20_000, names)
                for name, (track, column, row) in block.places.items():
                    frames = (track.layout.sample_frames() + block.first).tolist()
                    rows = zip(rows_of(track.timing, column, row), frames, strict=True)
                    got[name] += [Sample(time, frame, value) for (time, value), frame in rows]
                late.update((np.flatnonzero(block.flagged(LATE)) + block.first).tolist())
                first = block.end
        for name in names:
            assert got[name] == [s for s in model.samples.get(name, ()) if s.frame >= model.first]
        assert late == {frame for frame in model.late if frame >= model.first}


STEPS = {"write": 40, "check_window": 12, "check_frames": 4, "hide": 4, "compact": 5, "trim": 3}
STEPS |= {"unhide": 2, "rename": 2, "restart": 2, "drop": 0.5, "clear": 0.3}


@pytest.mark.parametrize("seed", range(16))
def test_the_store_answers_as_a_sorted_list_does(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(ring, "SEAL_BYTES", [200, 1500, 5000][seed % 3])
    monkeypatch.setattr(ring, "SEAL_BYTES_PER_CHANNEL", 0)
    monkeypatch.setattr(ring, "MAX_TAIL_BLOCKS", 4)
    monkeypatch.setattr(consolidation, "COPY_BYTES", [100, 2000][seed % 2])
    monkeypatch.setattr(consolidation, "STEP_SAMPLES", [30, 1000][seed % 5 > 1])
    monkeypatch.setattr(samples, "MAX_AT_ONCE", 7)
    monkeypatch.setattr(request, "MIN_SHARE", 100)
    if seed % 8 > 2:  # these index their samples at once
        monkeypatch.setattr(search, "FREE_MISSES", 0)
        monkeypatch.setattr(search, "BUILD_COST", 0.01)
    trial = Trial(tmp_path, seed)
    try:
        for step in trial.random.choices([*STEPS], [*STEPS.values()], k=120):
            getattr(trial, step)()
        trial.check_window()
        trial.check_frames()
    finally:
        trial.store.close()
