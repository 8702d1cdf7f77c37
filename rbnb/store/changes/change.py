"""`Change`: the base of every operation on a ring. The package's docstring has its rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.limits import UNLIMITED
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.disk_space import DiskSpace, Purpose, WrappingRing
from rbnb.store.budget import MemoryBudget
from rbnb.store.late.index_cache import IndexCache
from rbnb.store.ring.ring import SUMMARY_PARTS, Ring
from rbnb.store.ring.table import RingTable, no_such_source
from rbnb.system.clocks import ClockReading, read_clocks

# The most that the archive adds to a frame, and that it takes for a channel's metadata.
_FRAME_OVERHEAD, _CHANNEL_OVERHEAD = 12, 1 << 10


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
    sample_indexes: IndexCache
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
class Expire(Change):
    """Drop the frames that are older than the ring's `max_age`."""

    kind = "age"

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return self._existing(ring).aged(self.now, context.commit)


def _disk_bytes(block: Block) -> int:
    size = block.nbytes + _FRAME_OVERHEAD * block.count
    return size + size // SUMMARY_PARTS


def _wrapping(ring: Ring, block: Block) -> WrappingRing | None:
    """Describe the ring if this block finds it at a limit, and otherwise return None."""
    if not ring.wraps(block):
        return None
    size = ring.sample_bytes + ring.sealed_time_bytes
    frame = min(_disk_bytes(block) // block.count, size)
    return WrappingRing(ring.id, size, frame + min(ring.seal_bytes, size))
