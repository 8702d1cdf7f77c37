"""Seeded random blocks, each with the plain lists that it must be equal to.

In plain form, a frame is `{channel: [(time, value), …]}` and a block is a list of frames.
"""

import math
import random
from fractions import Fraction
from itertools import accumulate

import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers, Strings
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Run, Timing

TYPES = {
    "a": SampleType("float64"),
    "b": SampleType("float64"),
    "c": SampleType("float64"),
    "image": SampleType("int16", (2, 3)),
    "flag": SampleType("bool"),
    "phase": SampleType("complex64"),
    "note": SampleType("text"),
    "packet": SampleType("blob"),
}


def random_block(seed, first=0):
    """Return a block and its plain frames. Times rise with the frame numbers."""
    dice = random.Random(seed)
    frames = [{} for _ in range(dice.randint(1, 8))]
    names = dice.sample(sorted(TYPES), dice.randint(1, len(TYPES)))
    tracks = []
    while names:
        size = dice.randint(1, 4)
        tracks.append(_random_track(dice, names[:size], frames, first * 1000))
        names = names[size:]
    return Block(first, len(frames), tracks), frames


def plain(block):
    """Read a block's frames from its fields, with none of the methods that are under test."""
    frames = [{} for _ in range(block.count)]
    for layout, timing, columns in block.tracks:
        times = timing.to_array().tolist()
        assert len(times) == layout.bounds[-1] > 0 == layout.bounds[0]
        for column in columns:
            for name, values in _channels_of(column):
                samples = list(zip(times, values, strict=True))
                for frame, start, stop in zip(
                    layout.frames, layout.bounds[:-1], layout.bounds[1:], strict=True
                ):
                    assert frame >= 0 and start < stop and name not in frames[frame]
                    frames[frame][name] = samples[start:stop]
    return frames


def size_of(frame):
    """The bytes of a plain frame's samples."""
    return sum(_size(TYPES[name], value) for name in frame for _, value in frame[name])


def _size(kind, value):
    if isinstance(value, str | bytes):
        return len(value.encode() if isinstance(value, str) else value)
    return np.dtype(kind.dtype).itemsize * math.prod(kind.shape)


def _channels_of(column):
    if isinstance(column, Numbers):
        return zip(column.names, column.array.tolist(), strict=True)
    data, bounds = bytes(column.data), column.bounds.tolist()
    values = [data[bounds[i] : bounds[i + 1]] for i in range(len(bounds) - 1)]
    return [(column.names[0], [v.decode() if column.type.dtype == "text" else v for v in values])]


def _random_track(dice, names, frames, start):
    """Make a track of these channels, and add its samples to the plain frames."""
    filled = range(len(frames))
    if dice.random() < 0.5:
        filled = np.array(sorted(dice.sample(filled, dice.randint(1, len(frames)))))
    if dice.random() < 0.5:
        each = dice.randint(1, 3)
        bounds = range(0, len(filled) * each + 1, each)
    else:
        bounds = np.array([0, *accumulate(dice.randint(1, 4) for _ in filled)])
    count = int(bounds[-1])
    timing, times = _random_timing(dice, start, count)
    values = {name: [_random_value(dice, TYPES[name]) for _ in times] for name in names}
    for place, frame in enumerate(filled):
        for name in names:
            samples = list(zip(times, values[name], strict=True))
            frames[frame][name] = samples[bounds[place] : bounds[place + 1]]

    columns = []
    for kind in dict.fromkeys(TYPES[name] for name in names):
        same = tuple(name for name in names if TYPES[name] == kind)
        if kind.dtype in ("text", "blob"):
            samples = [v.encode() if kind.dtype == "text" else v for v in values[same[0]]]
            columns.append(Strings.of(same[0], kind, samples))
        else:
            columns.append(Numbers(same, kind, np.array([values[n] for n in same], kind.dtype)))
    return Track(FrameLayout(filled, bounds), timing, tuple(columns))


def _random_timing(dice, start, count):
    segments, times = [], []
    while len(times) < count:
        size = dice.choice([count - len(times), dice.randint(1, count - len(times))])
        if dice.random() < 0.5:  # a period of 10/3 ns, so that rounding matters
            first = dice.randint(0, 2)
            segments.append(Run(start, Fraction(3 * 10**8), first, size))
            times += [start + index * 10 // 3 for index in range(first, first + size)]
        else:
            explicit = [start + t for t in accumulate(dice.randint(0, 5) for _ in range(size))]
            segments.append(np.array(explicit, np.int64))
            times += explicit
        start = times[-1]
    return Timing(segments), times


def _random_value(dice, kind):
    match kind.dtype:
        case "text":
            return "".join(dice.choices("aé€🌡", k=dice.randint(0, 3)))
        case "blob":
            return dice.randbytes(dice.randint(0, 3))
        case "bool":
            return dice.random() < 0.5
        case "complex64":
            return complex(dice.randint(-9, 9), dice.randint(-9, 9))
        case "int16":
            return [[dice.randint(-999, 999) for _ in range(3)] for _ in range(2)]
    return dice.random()
