"""`Provenance`: what a channel of a mirror's copy has from its origin, and what from elsewhere.

Samples are *foreign* if they are not from the ring that the mirror now copies: they were there
before it, or a leaseless session has added them. A mirror has only the right to write, so it may
neither drop, rename nor relabel those.
"""

import json
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from rbnb.model.channel import Channel
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.store.ring.dropped import TimeRange
from rbnb.store.ring.metadata import NEVER, Period

_MAX_KEPT = 16


class Provenance(NamedTuple):
    """One channel's record in `Catalog.provenance`."""

    # Of the origin's last description. A mirror repeats that at each connection, which must not
    # undo what has been changed here since.
    digest: str = ""
    foreign_frame: int = -1  # the last frame with foreign samples
    kept: tuple[TimeRange, ...] = ()  # in order: the times at which the origin changes no metadata

    @classmethod
    def from_record(cls, fields: Sequence[Any]) -> "Provenance":
        digest, foreign_frame, kept = fields
        return cls(digest, foreign_frame, tuple((low, high) for low, high in kept))

    @property
    def origin_periods(self) -> list[Period]:
        """The periods for which the origin's metadata holds."""
        lows = [MIN_TIME, *(high + 1 for _, high in self.kept)]
        highs = [*(low - 1 for low, _ in self.kept), MAX_TIME]
        return [each for each in map(Period, lows, highs) if each.low <= each.high] or [NEVER]

    def keeping(self, times: TimeRange) -> "Provenance":
        """Add some times to `kept`."""
        kept: list[TimeRange] = []
        for low, high in sorted([*self.kept, times]):
            if kept and low <= kept[-1][1] + 1:
                kept[-1] = kept[-1][0], max(high, kept[-1][1])
            else:
                kept.append((low, high))
        return self._with_kept(kept)

    def releasing(self, times: TimeRange) -> "Provenance":
        """Take some times out of `kept`."""
        cut = (
            [(low, min(high, times[0] - 1)), (max(low, times[1] + 1), high)]
            for low, high in self.kept
        )
        return self._with_kept([(low, high) for pair in cut for low, high in pair if low <= high])

    def _with_kept(self, kept: list[TimeRange]) -> "Provenance":
        """If there are too many ranges, the two closest are joined."""
        if len(kept) > _MAX_KEPT:
            at = min(range(_MAX_KEPT), key=lambda at: kept[at + 1][0] - kept[at][1])
            kept[at : at + 2] = [(kept[at][0], kept[at + 1][1])]
        return self._replace(kept=tuple(kept))


def description_digest(channel: Channel) -> str:
    versions = [
        (until, each.unit, each.description, each.mime, each.attributes)
        for until, each in channel.versions
    ]
    text = json.dumps([channel.dtype, channel.shape, versions], sort_keys=True)
    return blake2b(text.encode(), digest_size=8).hexdigest()
