"""The changes that act on a ring as a whole, and those of the server's own records."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rbnb.model.block import Block
from rbnb.model.limits import FORMER_DEFAULTS, Limits, LimitsRequest
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.store.archive.disk_space import Purpose
from rbnb.store.changes.append import Append
from rbnb.store.changes.change import Change, ChangeContext, Demand
from rbnb.store.ring.checkpoint import ring_from_checkpoint
from rbnb.store.ring.corrections import telling_copies_to_keep
from rbnb.store.ring.ring import Ring, new_ring_id
from rbnb.store.writer_state import Claim

# An `Open` that was logged without `default_bytes` gave these limits to a ring with no size.
_FORMER_UNSIZED = Limits(
    archive=FORMER_DEFAULTS["archive"],
    max_bytes=FORMER_DEFAULTS["max_bytes"],
    defaults=tuple(FORMER_DEFAULTS),
)


@dataclass(frozen=True)
class Open(Change):
    """Create a ring or raise its limits, and hand it to the session that makes the `claim`."""

    kind = "open"

    limits: LimitsRequest
    claim: Claim | None = None  # None for a leaseless session, and for the server's own rings
    # The limits of a new ring that is given no size. By default they suit this server's disk.
    unsized: Limits | None = None

    @property
    def purpose(self) -> Purpose:
        return Purpose.BOOKKEEPING

    def demand(self, ring: Ring | None) -> Demand:
        if ring is None:
            return Demand(0 if Limits.new(self.limits).archive else None)
        return _demand_of_resize(ring, ring.limits.grown(self.limits)[0])

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        context.reserve(self.name, self.demand(ring))
        if ring:
            ring = ring.resized(ring.limits.grown(self.limits)[0], context.commit)
        else:
            space = context.space
            unsized = self.unsized or Limits.unsized(space.default_max_bytes(space.usage()))
            limits = Limits.new(self.limits, unsized)
            ring = Ring(self.name, context.free_number(), limits, new_ring_id())
        return ring._replace(writer=self.claim(ring.writer)) if self.claim else ring

    def to_record(self) -> dict[str, Any]:
        assert self.unsized, "all servers must give a new ring the same limits"
        return {
            "wish": self.limits.given(),
            "claim": self.claim and asdict(self.claim),
            "default_bytes": self.unsized.max_bytes,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> dict[str, Any]:
        size = record.get("default_bytes")
        return {
            "limits": LimitsRequest(**record["wish"]),
            "claim": record["claim"] and Claim(**record["claim"]),
            "unsized": Limits.unsized(size) if size else _FORMER_UNSIZED,
        }


@dataclass(frozen=True)
class Resize(Change):
    """Set some of a ring's limits, and drop the frames that no longer fit."""

    kind = "resize"

    limits: LimitsRequest

    def demand(self, ring: Ring | None) -> Demand:
        ring = self._existing(ring)
        return _demand_of_resize(ring, ring.limits.resized(self.limits))

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._existing(ring)
        context.reserve(self.name, self.demand(ring))
        return ring.resized(ring.limits.resized(self.limits), context.commit)

    def to_record(self) -> dict[str, Any]:
        return {"wish": self.limits.given()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> dict[str, Any]:
        return {"limits": LimitsRequest(**record["wish"])}


@dataclass(frozen=True)
class Clear(Change):
    """Drop all frames of a ring, and keep its channels and limits."""

    kind = "clear"
    tells_mirrors: bool = True  # an entry of a log of version 1 did not, and must replay alike

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._existing(ring).cleared(context.commit)
        return telling_copies_to_keep(ring, "", MIN_TIME, MAX_TIME) if self.tells_mirrors else ring

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> dict[str, Any]:
        return {"tells_mirrors": record.get("tells_mirrors", False)}


@dataclass(frozen=True)
class Delete(Change):
    """Remove a ring with all that it holds."""

    missing_ok: bool = False
    only_unused: bool = False  # leave the ring alone if it has been written meanwhile

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        if not self.missing_ok:
            self._existing(ring)
        return ring if ring and self.only_unused and not ring.is_unused else None


@dataclass(frozen=True)
class Restore(Change):
    """Replace a ring with an empty one that has `channels`, and goes on from a checkpoint."""

    ring_id: str
    checkpoint: dict[str, Any]  # as `checkpoint_of` gives it
    annotations: Mapping[str, Any]
    former_names: tuple[str, ...] = ()

    @property
    def purpose(self) -> Purpose:
        return Purpose.DELETING

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        if ring and ring.archived:
            context.commit.erase(ring)
        number = ring.number if ring else context.free_number()
        new = ring_from_checkpoint(self.name, number, self.ring_id, self.checkpoint, self.channels)
        received_bytes = ring.received_bytes if ring else 0
        return new._replace(
            received_bytes=received_bytes,
            annotations=self.annotations,
            former_names=self.former_names,
        )


@dataclass(frozen=True)
class SaveRecords(Change):
    """Write records that belong to no ring, such as jobs. `Snapshot.records` reads them.

    A key starts with one of `RECORD_PREFIXES`. A value of None deletes every key that starts with
    its key. A `block` is appended to the server's own ring `name` in the same commit.
    """

    records: Mapping[bytes, bytes | None]

    @property
    def purpose(self) -> Purpose:
        return Purpose.FRAMES if self.block else Purpose.BOOKKEEPING

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        if self.block:
            ring = Append(self.name, now=self.now, block=self.block).apply(ring, context)
        context.commit.save_records(self.records)
        return ring


@dataclass(frozen=True)
class MoveTimesBack(Change):
    """Subtract `lead` from the times that are later than `after`, in a small ring.

    This mends the server's own sources after its clock has been ahead.
    """

    after: int
    lead: int

    @property
    def purpose(self) -> Purpose:
        return Purpose.FRAMES

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        floor = MIN_TIME  # the latest time that stays, which the moved ones must not precede

        def moved(block: Block) -> Block:
            nonlocal floor
            tracks = []
            for track in block.tracks:
                times = track.timing.to_array()
                floor = int(times[times <= self.after].max(initial=floor))
                times = np.where(times > self.after, np.maximum(times - self.lead, floor), times)
                tracks.append(track._replace(timing=Timing([times])))
            return Block(block.first, block.count, tracks)

        context.sample_indexes.clear()
        return self._existing(ring).rewritten(moved, context.commit)


def _demand_of_resize(ring: Ring, limits: Limits) -> Demand:
    """Return the room that a resize needs to move a ring into or out of the archive, if it does."""
    if limits.archive and not ring.archived:
        return Demand(ring.cache.footprint)
    if ring.archived and not limits.archive:
        held = ring.end - ring.first
        kept = min(held, limits.cache) * ring.sample_bytes // max(held, 1)
        return Demand(loaded_bytes=min(kept, limits.max_bytes))
    return Demand()
