"""A reference model of a ring and of the window rules, as plain lists. It uses no rbnb code."""

import math
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

REPLACED = "replaced"


def nanoseconds(series):
    return series.times.view(np.int64).tolist()


def samples_of(series):
    return list(zip(nanoseconds(series), series.values.tolist(), strict=True))


def contents(channel_map):
    """Return a channel map as `{name within the source: [(time, value), …]}`."""
    return {name.partition("/")[2]: samples_of(series) for name, series in channel_map.items()}


def size_of(frame):
    def size(value):
        return max(len(value.encode()), 1) if isinstance(value, str) else np.size(value) * 8

    return sum(size(value) for samples in frame.values() for _, value in samples)


@dataclass
class Sample:
    time: int
    value: object
    hidden_by: set = field(default_factory=set)  # the ids of spans, and `REPLACED`


def pairs(samples):
    return [(each.time, each.value) for each in samples]


class Frame(NamedTuple):
    channels: dict  # each with its samples, in order of time
    size: int  # it stays the same if a channel is dropped
    late: bool
    backfill: bool


class Answer(NamedTuple):
    """One channel's part of a window. `truncated` is None if either value would be right."""

    samples: list
    truncated: bool | None


class ListRing:
    """A ring as a list of frames. `all` has the dropped ones too."""

    def __init__(self, max_frames, max_bytes=math.inf):
        self.max_frames, self.max_bytes = max_frames, max_bytes
        self.all = []
        self.first = 0
        self.repeats = 0
        # For each channel, the latest time that it has had since it was last cleared.
        self.latest = {}
        self.had_late = set()

    @property
    def frames(self):
        return self.all[self.first :]

    def register(self, name):
        self.latest.setdefault(name, -math.inf)

    def fresh(self, name, given, late):
        """Return those of a channel's `(time, value)` pairs that are no repeats, in order."""
        given = sorted(given, key=lambda sample: sample[0])
        if late == "replace":
            shown = pairs(self.between(name, given[0][0], given[-1][0]))
            return [] if shown == given else given
        held = pairs(self.samples(name, hidden=True)) if late == "merge" else []
        return [sample for sample in given if sample not in held]

    def append(self, given, late="refuse", backfill=False):
        """Add a frame, which is given as `{name: [(time, value), …]}`."""
        kept = {name: fresh for name in given if (fresh := self.fresh(name, given[name], late))}
        self.repeats += sum(map(len, given.values())) - sum(map(len, kept.values()))
        is_late = False
        for name, samples in kept.items():
            first, last = samples[0][0], samples[-1][0]
            self.register(name)
            if late == "replace":
                self.hide([name], first, last + 1, REPLACED)
            if self.latest[name] == -math.inf and any(s.time >= first for s in self.dropped(name)):
                self._remove(name)  # a cleared channel that starts over forgets its past
            if first < self.latest[name]:
                is_late = True
                self.had_late.add(name)
            self.latest[name] = max(self.latest[name], last)
        if kept:
            channels = {name: [Sample(*each) for each in own] for name, own in kept.items()}
            self.all.append(Frame(channels, size_of(kept), is_late, backfill))
            self.trim()

    def trim(self):
        while len(self.frames) > 1 and (
            len(self.frames) > self.max_frames or self.nbytes > self.max_bytes
        ):
            self.first += 1

    @property
    def nbytes(self):
        return sum(frame.size for frame in self.frames)

    @property
    def holds_dropped_channel(self):
        """Whether a block may still have samples of a channel that has been dropped."""
        sizes = (size_of({n: pairs(own) for n, own in f.channels.items()}) for f in self.frames)
        return sum(sizes) < self.nbytes

    def clear(self):
        self.first = len(self.all)
        self.latest = dict.fromkeys(self.latest, -math.inf)

    def hide(self, names, start, end, span):
        for name in names:
            for sample in self.between(name, start, end - 1, hidden=True):
                sample.hidden_by.add(span)

    def unhide(self, span):
        for sample in _every_sample(self.all):
            sample.hidden_by.discard(span)

    def spans(self):
        """Return the spans that hide any sample that is held, in a fixed order."""
        return sorted(
            {span for each in _every_sample(self.frames) for span in each.hidden_by}, key=str
        )

    def rename(self, old, new):
        self.latest[new] = self.latest.pop(old)
        self.had_late = {new if name == old else name for name in self.had_late}
        for frame in self.all:
            if old in frame.channels:
                frame.channels[new] = frame.channels.pop(old)

    def drop(self, name):
        del self.latest[name]
        self.had_late.discard(name)
        self._remove(name)

    def _remove(self, name):
        for frame in self.all:
            frame.channels.pop(name, None)

    def samples(self, name, hidden=False):
        """Return what a channel holds, in order of time and then of arrival."""
        return _in_order(self.frames, name, hidden)

    def between(self, name, low, high, hidden=False):
        return [each for each in self.samples(name, hidden) if low <= each.time <= high]

    def dropped(self, name, since=0, hidden=True):
        return _in_order(self.all[since : self.first], name, hidden)

    def request(self, names, reference, at, duration, hidden=False):
        """Return each channel's `Answer`. `at` is the window's start or its offset."""
        held = {name: self.samples(name, hidden) for name in names}
        latest = max((samples[-1].time for samples in held.values() if samples), default=None)
        answers = {}
        for name, samples in held.items():
            found, needed = window(samples, reference, at, duration, latest)
            gone = [each.time for each in self.dropped(name)]
            if needed is None:
                # The channel shows nothing. If it has only lost samples, it must say so.
                lost = self.dropped(name, hidden=hidden)
                is_empty = lost and len(lost) == len(gone) and not self.samples(name, hidden=True)
                is_own = is_empty and reference != "aligned"
                must = is_own and window(lost, reference, at, duration, None)[0]
                truncated = True if must else None if gone else False
            elif not any(gone and max(gone[0], low) <= min(gone[-1], high) for low, high in needed):
                truncated = False
            else:
                lost = (each.time for each in self.dropped(name, hidden=hidden))
                must = any(low <= time <= high for time in lost for low, high in needed)
                # Only among late samples does a ring note where it has dropped nothing.
                is_plain = reference == "absolute" and duration and name not in self.had_late
                truncated = True if must or is_plain else None
            answers[name] = Answer(pairs(found), truncated)
        return answers


def _every_sample(frames):
    return (sample for frame in frames for own in frame.channels.values() for sample in own)


def _in_order(frames, name, hidden):
    samples = (each for frame in frames for each in frame.channels.get(name, []))
    return sorted(
        (each for each in samples if hidden or not each.hidden_by), key=attrgetter("time")
    )


def window(samples, reference, at, duration, latest):
    """Return the samples in a window. `latest` is the newest time of all requested channels.

    Also return the ranges of time in which a dropped sample would have belonged to the answer, or
    None if there is no sample to measure the window from.
    """

    def within(low, high):
        return [each for each in samples if low <= each.time <= high], [(low, high)]

    def one(time):
        found = within(-math.inf, time)[0][-1:]
        return found, [(found[0].time + 1 if found else -math.inf, time)]

    def forward(time):
        return within(time, time + duration - 1) if duration else one(time)

    def backward(time):
        return within(time - duration + 1, time) if duration else one(time)

    def up_to(newest, offset=0):
        """A window of all up to the newest also lacks any later samples that were dropped."""
        found, ((low, high),) = backward(newest - offset)
        return found, [(low, math.inf if duration == math.inf and not offset else high)]

    def passing(low, high, found, needed):
        return found, [(low, high), *needed]

    times = [each.time for each in samples]
    later, earlier = [t for t in times if t > at], [t for t in times if t < at]
    match reference:
        case "absolute":
            return forward(at)
        case "next" if later:
            return passing(at + 1, later[0], *forward(later[0]))
        case "next":
            return [], [(at + 1, math.inf)]
        case "previous" if earlier:
            return passing(earlier[-1] + 1, at - 1, *backward(earlier[-1]))
        case "previous":
            return [], [(-math.inf, at - 1)]
        case "aligned" if latest is not None:
            return up_to(latest, at)
        case _ if not samples:
            return [], None
        case "newest":
            return up_to(times[-1], at)
        case "oldest":
            return forward(times[0] + at)
        case "after":
            found, ((low, high),) = up_to(times[-1])
            return [each for each in found if each.time > at], [(max(low, at + 1), high)]
        case "modified":
            return backward(times[-1]) if later else ([], [])
