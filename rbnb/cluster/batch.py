"""The changes that a cluster makes to its local store: batches of entries, and new names."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rbnb.cluster.fence import VOIDING, Premise, after_renames, alters_past, fence
from rbnb.model.block import Block
from rbnb.model.errors import Error, Unavailable
from rbnb.store import MAX_FORMER_NAMES, Append, Change, ChangeContext, Purpose, Ring


class RingGone(Unavailable):
    """No ring has the name any more. Its writer may open it again, and so create another."""


class Logged(NamedTuple):
    """A change that is in the log."""

    tag: int
    position: int
    change: Change
    premise: Premise
    nbytes: int


@dataclass(frozen=True)
class LogBatch(Change):
    """Consecutive entries as one change, so that the local store applies all of them or none.

    All entries but the last are appends. The batch leaves its own `block` as None. Otherwise a full
    store would answer it with an `Expire` (see `Change.when_full`), and only the log may change a
    replica.
    """

    ring_id: str
    former_names: tuple[str, ...]
    entries: list[Logged]
    awaited: Collection[int]  # the tags of the entries whose writers wait on this server
    # Filled by `apply`, by tag: the error of each void entry, and the resulting ring of each other
    # entry that is awaited or is the last.
    outcomes: dict[int, Ring | Error] = field(default_factory=dict)

    @property
    def purpose(self) -> Purpose:
        """What the batch needs the disk for.

        A batch with no frames may use all of the disk's reserve. If it were refused, it would hold
        up later entries that free room, such as a clear.
        """
        first = self.entries[0].change
        has_frames = isinstance(first, Append) or first.purpose is Purpose.FRAMES
        return Purpose.FRAMES if has_frames else Purpose.DELETING

    @property
    def blocks(self) -> Iterable[Block]:
        return (block for logged in self.entries for block in logged.change.blocks)

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        ids = (each.id for each in context.rings.values())
        if ring.id != self.ring_id if ring else self.ring_id in ids:
            raise _misplaced(self.name)
        for tag, position, change, premise, _ in self.entries:
            try:
                before = after_renames(ring, premise)
                if refusal := fence(change, premise, before):
                    raise refusal
                changed = change.apply(before, context)
            except VOIDING as error:
                self.outcomes[tag] = error.with_traceback(None)
                continue
            assert changed, "only the directory deletes a ring"
            # These are stored in the same commit as the frames.
            annotations = {**changed.annotations, "place": position, "tag": tag}
            if premise.renames:
                annotations["renames"] = premise.renames
            if alters_past(change, ring, changed):
                annotations["altered"] = position
            ring = changed._replace(
                name=self.name,
                id=self.ring_id,
                former_names=self.former_names,
                annotations=annotations,
            )
            if tag in self.awaited or position == self.entries[-1].position:
                self.outcomes[tag] = ring
        return ring


@dataclass(frozen=True)
class MoveReplica(Change):
    """Give this server's replica of a ring, if it has one, the name that the ring now has."""

    ring_id: str
    new_name: str
    former_names: tuple[str, ...]

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        if ring is None or ring.id != self.ring_id:
            return ring
        if self.new_name != self.name and self.new_name in context.rings:
            raise _misplaced(self.new_name)
        return ring._replace(name=self.new_name, former_names=self.former_names)


def kept_names(former_names: Sequence[str]) -> tuple[str, ...]:
    """Return those of all a ring's former names that a `Ring` keeps."""
    return tuple(former_names[-MAX_FORMER_NAMES:])


def _misplaced(name: str) -> RingGone:
    return RingGone(
        f"this server has failed to drop or rename a copy, so it has no place for ring {name!r}:"
        " restart it"
    )
