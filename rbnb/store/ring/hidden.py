"""A ring's hidden spans, and the masks that leave their samples out of windows.

Hiding changes no block. A span names channels, times and the first frame that it does not hide, so
samples that arrive later are visible. It is forgotten once the ring has dropped its frames.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbnb.model.errors import InvalidFrame, with_hint
from rbnb.model.info import REPLACED
from rbnb.model.times import MAX_TIME, MIN_TIME, Int64s

MAX_SPANS = 100_000
MAX_REASON_BYTES = 1024


class HiddenRange(NamedTuple):
    """What to hide: these channels' samples from `low` to `high`, in the frames before `before`.

    In an append, `before` counts from the first frame of its block.
    """

    names: Sequence[str]
    low: int
    high: int
    before: int = 0
    reason: str = REPLACED
    origin: str = ""  # in a mirror's copy, the id of the same span at the origin
    created: int = 0  # and when it was made there


class StoredSpan(NamedTuple):
    """A `HiddenRange` as a ring holds it. It has its channels' numbers, so it follows a rename."""

    number: int
    id: str
    channels: tuple[int, ...]
    low: int
    high: int
    before: int
    reason: str
    origin: str
    created: int

    @classmethod
    def from_record(cls, fields: Sequence[Any]) -> "StoredSpan":
        span = cls(*fields)
        return span._replace(channels=tuple(span.channels))


def span_id(ring_id: str, number: int) -> str:
    """Return an id that is unique among all rings, and the same on every server of a cluster."""
    return blake2b(f"{ring_id} {number}".encode(), digest_size=6).hexdigest()


class Mask(NamedTuple):
    """For each time, the first frame whose samples of one channel are visible.

    It is a step function: `befores[i]` holds from `edges[i]` up to the next edge.
    """

    edges: Int64s = np.array([MIN_TIME - 1], np.int64)
    befores: Int64s = np.zeros(1, np.int64)

    @classmethod
    def of(cls, spans: Sequence[StoredSpan]) -> "Mask":
        rows = np.array([(each.low, each.high + 1, each.before) for each in spans], np.int64)
        rows = rows[rows[:, 0] < rows[:, 1]]
        return cls._of_rows(rows[rows[:, 0].argsort()])

    @classmethod
    def _of_rows(cls, rows: Int64s) -> "Mask":
        """Build a mask from spans in order of time, each given as its start, end and `before`."""
        if (rows[1:, 0] < rows[:-1, 1]).any():
            half = len(rows) // 2
            return cls._of_rows(rows[:half]).overlaid(cls._of_rows(rows[half:]))
        befores = np.zeros(2 * len(rows) + 1, np.int64)
        befores[1::2] = rows[:, 2]
        edges = np.append(MIN_TIME - 1, rows[:, :2].reshape(-1))
        lasting = np.append(edges[1:] != edges[:-1], True)
        return cls(edges[lasting], befores[lasting])

    def overlaid(self, other: "Mask", floor: int = 0) -> "Mask":
        """Return the mask that hides what either does. It forgets the frames before `floor`."""
        edges = np.sort(np.concatenate([self.edges, other.edges]), kind="stable")
        befores = np.maximum(self._at(edges), other._at(edges))
        befores[befores <= floor] = 0
        changes = np.append(True, befores[1:] != befores[:-1])
        return Mask(edges[changes], befores[changes])

    def bounds(self, low: int, high: int) -> tuple[int, int]:
        """Return two frames for the times from `low` to `high`.

        Before the first, all samples are hidden. From the second on, none is.
        """
        times = max(low, MIN_TIME), min(max(high, MIN_TIME), MAX_TIME)
        first, last = self.edges.searchsorted(times, "right")
        befores = self.befores[first - 1 : max(first, last)]
        return int(befores.min()), int(befores.max())

    def visible(self, times: Int64s, frames: Int64s) -> NDArray[np.bool_]:
        return frames >= self._at(times)

    def _at(self, times: Int64s) -> Int64s:
        return self.befores[self.edges.searchsorted(times, "right") - 1]


class HiddenSpans:
    """The spans of one ring, as an immutable value. Numbers rise, and `before` never falls."""

    __slots__ = ("_built", "_masks", "next_number", "spans")

    def __init__(self, spans: tuple[StoredSpan, ...] = (), next_number: int = 0) -> None:
        self.spans = spans
        self.next_number = next_number
        self._masks: dict[int, Mask | None] = {}  # by channel, each built when it is first needed
        # Channels with the same spans share one mask, so that a wide ring updates it only once.
        self._built: dict[tuple[int, ...], Mask] = {}  # by the numbers of their spans

    def mask(self, channel: int) -> Mask | None:
        """Return the mask of the channel with this number, or None if no span hides it."""
        if not self.spans:
            return None
        if channel not in self._masks:
            own = [span for span in self.spans if channel in span.channels]
            if own and (key := tuple([span.number for span in own])) not in self._built:
                self._built[key] = Mask.of(own)
            self._masks[channel] = self._built[key] if own else None
        return self._masks[channel]

    def id_of_copy(self, origin: str) -> str:
        """Return the id of the span that a mirror has copied from the span `origin`, or else ""."""
        copies = (span for span in reversed(self.spans) if origin and span.origin == origin)
        return next((span.id for span in copies), "")

    def check_room(self, count: int) -> None:
        """Refuse to add so many spans, if that would be too many."""
        if count and len(self.spans) + count > MAX_SPANS:
            full = InvalidFrame(f"a ring can have {MAX_SPANS:,} hidden or replaced spans")
            raise with_hint(full, "; replace whole stretches in one frame, or unhide some")

    def adding(self, new: Sequence[StoredSpan], first: int) -> "HiddenSpans":
        """Add spans to those of a ring whose first frame is `first`."""
        result = HiddenSpans((*self.spans, *new), new[-1].number + 1)
        masks = self._masks.copy()  # readers may be adding to them
        updated: dict[tuple[int, ...], Mask] = {}
        for channel, mask in masks.items():
            if own := [span for span in new if channel in span.channels]:
                if (key := (id(mask), *(span.number for span in own))) not in updated:
                    updated[key] = (mask or Mask()).overlaid(Mask.of(own), first)
                mask = updated[key]
            result._masks[channel] = mask
        return result.since(first)

    def keeping(self, spans: Iterable[StoredSpan]) -> "HiddenSpans":
        return HiddenSpans(tuple(spans), self.next_number)

    def since(self, frame: int) -> "HiddenSpans":
        """Forget the spans that hide only frames before this one."""
        if not self.spans or self.spans[0].before > frame:
            return self
        result = self.keeping(
            self.spans[bisect_right(self.spans, frame, key=attrgetter("before")) :]
        )
        if result.spans:
            result._masks = self._masks.copy()  # they may go on hiding the dropped frames
        return result
