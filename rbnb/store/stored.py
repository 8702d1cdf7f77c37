"""A block as a ring holds it, and the outline that trimming works from."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rbnb.model.block import Block, merge
from rbnb.model.column import bounds_of
from rbnb.model.times import Int64s

MILLISECOND = 10**6

# Roughly what a block's Python objects take. It keeps many tiny blocks within the budget too.
_OVERHEAD = 1024


class Reach(NamedTuple):
    """How far one track of a block reaches."""

    names: tuple[str, ...]
    samples: int
    first_time: int
    last_time: int
    last_frame: int


def reaches(block: Block) -> list[Reach]:
    return [
        Reach(
            track.names,
            track.timing.count,
            track.timing.first,
            track.timing.last,
            block.first + int(track.layout.frames[-1]),
        )
        for track in block.tracks
    ]


class Outline:
    """All that a ring must know to drop a block's frames, without reading its samples."""

    def __init__(self, first: int, arrivals: Int64s, sizes: Int64s, tracks: list[Reach]) -> None:
        self.first = first
        self.end = first + len(arrivals)
        self.arrivals = arrivals
        self.sizes = sizes
        self.tracks = tracks

    @property
    def times(self) -> tuple[int, int]:
        """Of its first sample and its last."""
        tracks = self.tracks
        return min(each.first_time for each in tracks), max(each.last_time for each in tracks)

    @cached_property
    def _bytes_before(self) -> Int64s:
        return bounds_of(self.sizes)

    def bytes_between(self, first: int, end: int) -> int:
        return int(self._bytes_before[end - self.first] - self._bytes_before[first - self.first])

    def end_that_frees(self, first: int, nbytes: int) -> int:
        """Dropping from `first` up to the result frees `nbytes`, or all that the block can."""
        goal = int(self._bytes_before[first - self.first]) + nbytes
        return min(self.first + int(self._bytes_before.searchsorted(goal)), self.end)

    def first_since(self, arrival: int) -> int:
        return self.first + int(self.arrivals.searchsorted(arrival))


class Stored:
    """A block, and when each of its frames arrived, in milliseconds since the epoch."""

    def __init__(self, block: Block, arrivals: Int64s) -> None:
        self.block = block
        self.arrivals = arrivals
        self.first = block.first
        self.end = block.end
        self.nbytes = block.nbytes + arrivals.nbytes
        # Its outline keeps one more number for each frame.
        self.footprint = self.nbytes + arrivals.nbytes + _OVERHEAD * len(block.tracks)

    @classmethod
    def merge(cls, parts: Sequence["Stored"]) -> "Stored":
        if len(parts) == 1:
            return parts[0]
        arrivals = np.concatenate([part.arrivals for part in parts])
        return cls(merge([part.block for part in parts]), arrivals)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.first, self.arrivals, self.block.frame_sizes(), reaches(self.block))
