"""The layout of a track: which frames of its block hold samples, and how many each holds."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.model.column import Buffer, bounds_of
from rbnb.model.errors import InvalidFrame
from rbnb.model.times import Int64s

# Rising indices. Evenly spaced ones, the usual case, are a range, which takes no memory per frame.
Indices: TypeAlias = range | Int64s


class FrameLayout(NamedTuple):
    """Assigns a track's samples to the frames of its block.

    Frame `frames[i]` holds the samples from `bounds[i]` up to `bounds[i + 1]`, and at least one.
    Frames that are not listed hold no sample of this track.
    """

    frames: Indices
    bounds: Indices

    @classmethod
    def even(cls, frame_count: int, samples_each: int) -> "FrameLayout":
        """Return the layout in which every frame holds the same number of samples."""
        return cls(range(frame_count), range(0, frame_count * samples_each + 1, samples_each))

    @classmethod
    def of_samples(cls, frames: Int64s) -> "FrameLayout":
        """Return the layout of samples, given the frame of each."""
        starts = np.flatnonzero(np.concatenate([[True], frames[1:] != frames[:-1]]))
        return cls(_simplest(frames[starts]), _simplest(np.append(starts, len(frames))))

    @classmethod
    def join(cls, parts: Sequence[tuple[int, "FrameLayout"]]) -> "FrameLayout":
        """Concatenate layouts, each given with the offset of its block in the joined block."""
        if even := _join_even(parts):
            return even
        *firsts, total = accumulate((layout.samples for _, layout in parts), initial=0)
        frames = _chain([_shift(layout.frames, offset) for offset, layout in parts])
        starts = [_shift(each.bounds[:-1], at) for (_, each), at in zip(parts, firsts, strict=True)]
        return cls(frames, _chain([*starts, range(total, total + 1)]))

    @classmethod
    def from_bytes(
        cls, frame_count: int, frames: Buffer, each: int, counts: Buffer
    ) -> "FrameLayout":
        """Build a layout from the result of `to_bytes`, checking it against the block's size.

        `each` is the number of samples in every frame. If it is 0, `counts` has one for each frame.
        """
        if len(frames) % 4:
            raise InvalidFrame("a track's frames must be whole uint32")
        listed: Indices = range(frame_count)
        if len(frames):
            listed = np.frombuffer(frames, "<u4").astype(np.int64)
            if listed[-1] >= frame_count or (listed[1:] <= listed[:-1]).any():
                raise InvalidFrame(f"a track's frames must rise, and stay below {frame_count}")
        if each:
            return cls(listed, range(0, len(listed) * each + 1, each))
        if len(counts) != 4 * len(listed) or not np.frombuffer(counts, "<u4").all():
            raise InvalidFrame(f"a track needs a count above 0 for each of {len(listed)} frames")
        return cls(listed, bounds_of(np.frombuffer(counts, "<u4")))

    def to_bytes(self, frame_count: int) -> tuple[bytes, int, bytes]:
        """Return the proto's `frames`, `samples_per_frame` and `sample_counts`.

        `frames` is empty if every frame is listed. Of the other two, only one is set.
        """
        everywhere = len(self.frames) == frame_count
        frames = b"" if everywhere else as_array(self.frames).astype("<u4").tobytes()
        if isinstance(self.bounds, range):
            return frames, self.bounds.step, b""
        return frames, 0, np.diff(self.bounds).astype("<u4").tobytes()

    @property
    def samples(self) -> int:
        return int(self.bounds[-1])

    @property
    def counts(self) -> NDArray[np.intp]:
        """The number of samples in each listed frame, typed as `repeat` needs it on 32 bits."""
        return np.diff(as_array(self.bounds)).astype(np.intp, copy=False)

    def sample_frames(self, start: int = 0, stop: int | None = None) -> Int64s:
        """Return the frame of each sample, or of those from `start` up to `stop`."""
        frames, bounds = self
        stop = self.samples if stop is None else stop
        if len(frames) == self.samples:
            return as_array(frames[start:stop])
        low, high = bisect_right(bounds, start) - 1, bisect_left(bounds, stop)
        if high - low == 1:  # as for each chunk of a request, which notes the frame where it ends
            return np.array([frames[low]], np.int64).repeat(stop - start)
        counts = np.diff(as_array(bounds[low : high + 1]).clip(start, stop))
        return as_array(frames[low:high]).repeat(counts.astype(np.intp, copy=False))

    @property
    def nbytes(self) -> int:
        frames, bounds = self
        listed = 0 if isinstance(frames, range) else frames.nbytes
        return listed if isinstance(bounds, range) else listed + bounds.nbytes

    def place_of(self, frame: int) -> int:
        """Return how many of the listed frames come before `frame`."""
        frames = self.frames
        if isinstance(frames, range):
            return bisect_left(frames, frame)
        return int(frames.searchsorted(frame))

    def frame_of(self, sample: int) -> int:
        """Return the frame that holds the sample with this index."""
        return int(self.frames[bisect_right(self.bounds, sample) - 1])

    def slice(self, start: int, stop: int) -> tuple["FrameLayout", int, int]:
        """Return the layout of the frames `start` up to `stop`, and their samples' index range."""
        low, high = self.place_of(start), self.place_of(stop)
        first, last = int(self.bounds[low]), int(self.bounds[high])
        frames = _shift(self.frames[low:high], -start)
        return FrameLayout(frames, _shift(self.bounds[low : high + 1], -first)), first, last


def _join_even(parts: Sequence[tuple[int, FrameLayout]]) -> FrameLayout | None:
    """Join layouts quickly if every frame holds the same number of samples, else return None."""
    count, each = 0, 0
    for offset, (frames, bounds) in parts:
        if not (isinstance(frames, range) and isinstance(bounds, range)):
            return None
        if offset != count or frames[-1] != len(frames) - 1 or each not in (0, bounds.step):
            return None
        count, each = count + len(frames), bounds.step
    return FrameLayout.even(count, each)


def as_array(indices: Indices) -> Int64s:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)
    return indices


def _simplest(indices: Int64s) -> Indices:
    """Return indices as a range if they rise evenly."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step > 0 and (np.diff(indices) == step).all():
        return range(int(indices[0]), int(indices[-1]) + 1, step)
    return indices.astype(np.int64, copy=False)


def _shift(indices: Indices, by: int) -> Indices:
    if isinstance(indices, range):
        return range(indices.start + by, indices.stop + by, indices.step)
    return indices + by


def _chain(parts: Sequence[Indices]) -> Indices:
    """Concatenate rising indices. Ranges that continue each other give a range."""
    first, last, count = int(parts[0][0]), int(parts[-1][-1]), sum(map(len, parts))
    whole = range(first, last + 1, (last - first) // max(count - 1, 1) or 1)
    place = 0
    for part in parts:
        if not isinstance(part, range) or part != whole[place : place + len(part)]:
            return np.concatenate([as_array(part) for part in parts])
        place += len(part)
    return whole
