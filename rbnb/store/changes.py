"""Every way in which a ring can be changed, each as plain data.

A single server applies a change at once. A cluster first writes it to the ring's log, and each of
its servers then applies it with this same code. To add an operation, add a subclass of `Change`:

- Give it a `kind`, and its arguments as fields. If those are not JSON values, also override
  `to_record` and `from_record`. Kinds and records are stored in logs, so they can never change.
  A log entry has the keys `kind`, `now`, `clock` and `premise` already.
- `apply` must depend only on the change and the ring, so that all servers get the same result.
  It reads no clock, since it has `now`.
- `apply` must raise any refusal before it first writes to the archive. In a cluster, an
  `InvalidArgument`, `NotFound`, `SourceBusy` or `Unreachable` makes every server skip the entry.
  Any other refusal stalls the replica until the change succeeds.
- If it adds data, `apply` must first pass its `demand` to `context.reserve`. Frames and metadata
  that are given as `block` and `channels` are counted. For other data, override `demand` and
  `purpose`.
- If it gives `Ring` a new field, store that in `archive.ring_records` and in `ring.checkpoint`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import SourceBusy, Unreachable
from rbnb.model.limits import FORMER_DEFAULTS, UNLIMITED, Limits, LimitsRequest
from rbnb.model.times import MIN_TIME
from rbnb.model.timing import Timing
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.disk_space import DiskSpace, Purpose, WrappingRing
from rbnb.store.budget import MemoryBudget
from rbnb.store.late.resolution import LatePolicy, resolve
from rbnb.store.ring.checkpoint import ring_from_checkpoint
from rbnb.store.ring.corrections import corrected_copy
from rbnb.store.ring.hidden import HiddenRange
from rbnb.store.ring.metadata import ALWAYS, Period
from rbnb.store.ring.ring import Correction, Ring, new_ring_id
from rbnb.store.ring.table import RingTable, no_such_source
from rbnb.store.ring.view import RingView
from rbnb.store.writer_state import Claim
from rbnb.system.clocks import ClockReading, read_clocks

# The most that the archive adds to a frame, and that it takes for a channel's metadata.
_FRAME_OVERHEAD, _CHANNEL_OVERHEAD = 12, 1 << 10
# An `Open` that was logged without `default_bytes` gave these limits to a ring with no size.
_FORMER_UNSIZED = Limits(
    archive=FORMER_DEFAULTS["archive"],
    max_bytes=FORMER_DEFAULTS["max_bytes"],
    defaults=tuple(FORMER_DEFAULTS),
)


class Demand(NamedTuple):
    """The room that a change is expected to need."""

    disk_bytes: int | None = None  # None if it adds nothing to the archive
    wrapping: WrappingRing | None = None  # set if the ring will drop about as much as it gets
    loaded_bytes: int | None = None  # what it loads from the archive into memory, if anything


class ChangeContext(NamedTuple):
    """What a change may use while it is applied: the open commit, and the store around it."""

    commit: Commit
    rings: RingTable
    space: DiskSpace
    budget: MemoryBudget
    damaged_numbers: Iterable[int]  # of the rings on disk that cannot be opened

    def free_number(self) -> int:
        """Return a number for a new ring, under which the archive has no keys."""
        return max([self.rings.highest_number, *self.damaged_numbers]) + 1

    def reserve(self, name: str, demand: Demand) -> None:
        """Raise `StorageFull` unless there is room for this demand of the ring `name`."""
        if demand.loaded_bytes is not None:
            # It is only an estimate. The true size is checked once the frames have been loaded.
            self.budget.check_memory(name, demand.loaded_bytes // 2, self.rings)
        if demand.disk_bytes is not None:
            self.space.claim(demand.disk_bytes, demand.wrapping)


@dataclass(frozen=True)
class Change:
    """One operation on the ring with this `name`. Give it to `Store.submit`."""

    kind: ClassVar[str] = ""  # its name in a log; empty if it is never logged
    by_kind: ClassVar[dict[str, type["Change"]]] = {}

    name: str
    now: ClockReading = field(default_factory=read_clocks, kw_only=True)  # when it was asked for
    # The frames and the channel metadata that it stores, if any.
    block: Block | None = field(default=None, kw_only=True)
    channels: Sequence[tuple[str, Channel]] = field(default=(), kw_only=True)

    def __init_subclass__(cls) -> None:
        if kind := vars(cls).get("kind"):
            Change.by_kind[kind] = cls

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        """Return the changed ring.

        None as `ring` means that the ring does not exist, and None as the result that it is
        deleted.
        """
        raise NotImplementedError

    @property
    def has_data(self) -> bool:
        """Whether it stores frames or channel metadata."""
        return bool(self.block or self.channels)

    @property
    def purpose(self) -> Purpose:
        """What it needs the disk for, which decides how much of the reserve it may use.

        By default, a change with nothing to store counts as one that frees room.
        """
        return Purpose.FRAMES if self.has_data else Purpose.DELETING

    @property
    def blocks(self) -> Iterable[Block]:
        """All blocks that it stores."""
        return (self.block,) if self.block else ()

    @property
    def disk_bytes(self) -> int:
        """About what its frames and its metadata take in the archive."""
        size = _disk_bytes(self.block) if self.block else 0
        return size + _CHANNEL_OVERHEAD * len(self.channels)

    def demand(self, ring: Ring | None) -> Demand:
        """Estimate the room that it needs. A cluster checks this before it logs the change."""
        if not (ring and ring.archived and self.has_data):
            return Demand()
        return Demand(self.disk_bytes, _wrapping(ring, self.block) if self.block else None)

    def when_full(self, ring: Ring) -> "Change | None":
        """Return a change that may free room after this one was refused for lack of it, or None.

        Old frames normally expire only when newer ones are stored. Without an explicit `Expire`, a
        ring whose frames are refused would never shrink.
        """
        can_expire = self.has_data and ring.limits.max_age != UNLIMITED
        return Expire(self.name) if can_expire else None

    def to_record(self) -> dict[str, Any]:
        """Return the fields that its subclass has added, as JSON values."""
        return {name: getattr(self, name) for name in self._own_fields()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> dict[str, Any]:
        """Turn the result of `to_record` back into arguments for the constructor."""
        return {name: record[name] for name in cls._own_fields()}

    @classmethod
    def _own_fields(cls) -> list[str]:
        return [each.name for each in fields(cls)[len(fields(Change)) :]]

    def _existing(self, ring: Ring | None) -> Ring:
        if ring is None:
            raise no_such_source(self.name)
        return ring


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


@dataclass(slots=True)
class AppendReport:
    """What the writer of an append may learn once it is stored."""

    repeats: int = 0
    warnings: Sequence[str] = ()


class Copying(NamedTuple):
    """What a mirror's append has besides frames, channels and spans.

    `rbnb.store.ring.provenance` explains foreign samples.
    """

    disowns: bool = False  # whether all samples that the ring has so far become foreign
    correction: Correction | None = None  # an append with one has nothing else to store
    # The ring's first frame when the append was submitted. A cluster's servers may differ in
    # theirs.
    first_held: int = 0

    @classmethod
    def from_record(cls, fields: Sequence[Any]) -> "Copying":
        disowns, correction, first_held = fields
        return cls(disowns, correction and Correction(*correction), first_held)


@dataclass(frozen=True)
class Append(Change):
    """Store `block` and `channels`, and replace the ring's writer state with `writer`.

    It is refused unless the ring's writer state equals `expected`. This check keeps out a writer
    that has been displaced, and stops the appends that were queued behind a refused one. A
    leaseless session has no writer state, and gives the `ring_id` instead.

    Each frame of the block must be sorted. Late frames are first `resolved` against the ring. A
    cluster does that before it logs the append, since its servers may not all hold the same past.
    """

    kind = "append"
    expected: bytes = b""
    writer: bytes = b""
    ring_id: str = ""
    policy: LatePolicy | None = field(default_factory=LatePolicy)  # None once it is resolved
    # For each of `channels`, when it holds. A change with no period holds from now on. In a log of
    # version 1 this is None, and every change holds for all time.
    periods: Sequence[Period | None] | None = ()
    hidden: Sequence[HiddenRange] = ()
    copying: Copying | None = None  # set for a mirror, whose `channels` need no `periods`
    repeats: int = 0  # that resolving has left out
    report: AppendReport = field(default_factory=AppendReport, compare=False)

    @property
    def purpose(self) -> Purpose:
        return Purpose.FRAMES if self.has_data else Purpose.BOOKKEEPING

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._writable(ring)
        if self.needs_resolving(ring):
            return self.resolved(ring, context.commit.view).apply(ring, context)
        context.reserve(self.name, self.demand(ring))
        if self.copying:
            ring = self._corrected(ring, self.copying, context.commit)
        elif self.ring_id and self.block and ring.is_copy:
            changes = zip(self.channels, self.periods or (), strict=False)
            catalog = ring.catalog.with_foreign(self.block.renumbered(ring.end), changes)
            ring = ring._replace(catalog=catalog)
        if self.channels or self.repeats or self.hidden:
            ring = self._described(ring)._replace(repeats=ring.repeats + self.repeats)
            ring = ring.hiding(ring.new_spans(self.hidden, self.now))
        writer = ring.writer if self.ring_id else self.writer
        if self.block is None:
            return ring._replace(writer=writer)
        return ring.appended(self.block, writer, self.now, context.commit)

    def needs_resolving(self, ring: Ring) -> bool:
        policy, block = self.policy, self.block
        return bool(policy and block and not policy.is_needless(block, ring.catalog))

    def resolved(self, ring: Ring, view_of: Callable[[Ring], RingView]) -> "Append":
        """Return the append without its repeats, and with all that it hides and relabels."""
        assert self.block and self.policy
        done = replace(self, policy=None)
        ring = self._described(ring)
        view = view_of(ring.hiding(ring.new_spans(self.hidden, self.now)))
        found = resolve(self.block, self.policy, view, self.hidden)
        ring.hidden.check_room(len(found.hidden) - len(self.hidden))
        self.report.repeats = found.repeats
        periods = list(self.periods or ()) or [None] * len(self.channels)
        return replace(
            done,
            block=found.block,
            repeats=found.repeats,
            hidden=found.hidden,
            channels=[*self.channels, *((name, change) for name, change, _ in found.described)],
            periods=[*periods, *(period for _, _, period in found.described)],
        )

    def to_record(self) -> dict[str, Any]:
        optional: dict[str, Any] = {
            "ring_id": self.ring_id,
            "periods": list(self.periods or ()) or [None] * len(self.channels),
            "hidden": self.hidden,
            "copying": self.copying,
            "repeats": self.repeats,
        }
        record = {"after": self.expected.decode(), "writer": self.writer.decode()}
        return {**record, **{name: value for name, value in optional.items() if value}}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> dict[str, Any]:
        periods = record.get("periods")
        return {
            "expected": record["after"].encode(),
            "writer": record["writer"].encode(),
            "ring_id": record.get("ring_id", ""),
            "policy": None,
            "periods": periods and [each and Period(*each) for each in periods],
            "hidden": [HiddenRange(*each) for each in record.get("hidden", ())],
            "copying": Copying.from_record(record["copying"]) if "copying" in record else None,
            "repeats": record.get("repeats", 0),
        }

    def _writable(self, ring: Ring | None) -> Ring:
        if ring is None or self.ring_id not in ("", ring.id):
            # The writer will open the ring again, and so make a new one.
            raise Unreachable(f"ring {self.name!r} was deleted or renamed")
        if not self.ring_id and ring.writer != self.expected:
            raise taken_over(self.name)
        return ring

    def _described(self, ring: Ring) -> Ring:
        """Return the ring with this append's metadata, and with the types of its block."""
        if self.copying:
            catalog = ring.catalog.described_by_origin(self.channels)
        else:
            periods = [ALWAYS] * len(self.channels) if self.periods is None else self.periods
            catalog = ring.catalog.described(self.channels, periods)
        return ring._replace(catalog=catalog.typed(self.block) if self.block else catalog)

    def _corrected(self, ring: Ring, copying: Copying, commit: Commit) -> Ring:
        if copying.disowns:
            ring = ring._replace(catalog=ring.catalog.disowned())
        if copying.correction:
            ring, warning = corrected_copy(ring, copying.correction, copying.first_held, commit)
            if warning:
                commit.warnings.append(warning)
                self.report.warnings = [warning]
        return ring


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

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return self._existing(ring).cleared(context.commit)


@dataclass(frozen=True)
class Expire(Change):
    """Drop the frames that are older than the ring's `max_age`."""

    kind = "age"

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return self._existing(ring).aged(self.now, context.commit)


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

        return self._existing(ring).rewritten(moved, context.commit)


def taken_over(source: str) -> SourceBusy:
    return SourceBusy(f"source {source!r} was taken over by another writer")


def _demand_of_resize(ring: Ring, limits: Limits) -> Demand:
    """Return the room that a resize needs to move a ring into or out of the archive, if it does."""
    if limits.archive and not ring.archived:
        return Demand(ring.cache.footprint)
    if ring.archived and not limits.archive:
        held = ring.end - ring.first
        kept = min(held, limits.cache) * ring.sample_bytes // max(held, 1)
        return Demand(loaded_bytes=min(kept, limits.max_bytes))
    return Demand()


def _disk_bytes(block: Block) -> int:
    size = block.nbytes + _FRAME_OVERHEAD * block.count
    return size + size // 16  # the extra sixteenth is for its summaries


def _wrapping(ring: Ring, block: Block) -> WrappingRing | None:
    """Describe the ring if this block finds it at a limit, and otherwise return None."""
    if not ring.wraps(block):
        return None
    size = ring.sample_bytes + ring.sealed_time_bytes
    frame = min(_disk_bytes(block) // block.count, size)
    return WrappingRing(ring.id, size, frame + min(ring.seal_bytes, size))
