"""A reference model of a ring and of the window rules, as plain lists. It uses no rbnb code."""

import math

import numpy as np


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


class ListRing:
    """A ring as a list of frames, each `{name: [(time, value), …]}`. `all` has dropped ones too."""

    def __init__(self, max_frames, max_bytes=math.inf):
        self.max_frames, self.max_bytes = max_frames, max_bytes
        self.all = []
        self.first = 0

    @property
    def frames(self):
        return self.all[self.first :]

    def append(self, frame):
        self.all.append(frame)
        self.trim()

    def trim(self):
        while len(self.frames) > 1 and (
            len(self.frames) > self.max_frames or sum(map(size_of, self.frames)) > self.max_bytes
        ):
            self.first += 1

    def samples(self, name):
        return [sample for frame in self.frames for sample in frame.get(name, [])]

    def dropped(self, name):
        return [sample for frame in self.all[: self.first] for sample in frame.get(name, [])]

    def request(self, names, reference, at, duration):
        """Return each channel's samples in a window. `at` is the window's start or its offset."""
        held = {name: self.samples(name) for name in names}
        latest = max((samples[-1][0] for samples in held.values() if samples), default=None)
        return {
            name: window(samples, reference, at, duration, latest) if samples else []
            for name, samples in held.items()
        }


def window(samples, reference, at, duration, latest):
    """Return the samples in a window. `latest` is the newest time of all requested channels."""

    def one(time):
        return [sample for sample in samples if sample[0] <= time][-1:]

    def forward(time):
        return [s for s in samples if time <= s[0] < time + duration] if duration else one(time)

    def backward(time):
        return [s for s in samples if time - duration < s[0] <= time] if duration else one(time)

    oldest, newest = samples[0][0], samples[-1][0]
    later = [time for time, _ in samples if time > at]
    earlier = [time for time, _ in samples if time < at]
    return {
        "absolute": lambda: forward(at),
        "newest": lambda: backward(newest - at),
        "oldest": lambda: forward(oldest + at),
        "aligned": lambda: backward(latest - at),
        "after": lambda: [sample for sample in backward(newest) if sample[0] > at],
        "modified": lambda: backward(newest) if later else [],
        "next": lambda: forward(later[0]) if later else [],
        "previous": lambda: backward(earlier[-1]) if earlier else [],
    }[reference]()
