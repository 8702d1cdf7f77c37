"""When an entry of a ring's log is void: it stays in the log, and every server skips it.

A server logs a change because of what it knows of the ring, and other entries may get in first.
So each entry says what it took for granted. An append names the writer state that it expects, which
keeps out the appends of a paused or cut-off server. All else is in the entry's `Premise`.

Replicas hold different frames at the same position, since they trim at different moments. So the
rules here read no frames, and use only what all replicas know alike. They are part of the log's
format, and can never change. A refusal that depends on the server, as for a full disk, does not
make an entry void. It stalls that server's replica instead.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rbnb.model.errors import Error, InvalidArgument, NotFound, SourceBusy, Unreachable
from rbnb.model.times import SECOND
from rbnb.server.leases import busy
from rbnb.store import NEVER, Append, Change, Expire, Open, Ring, WriterState, taken_over

# The errors that make an entry void. Every server raises them alike.
VOIDING = (InvalidArgument, NotFound, SourceBusy, Unreachable)

# A change such as a clear is void if the ring has frames from over this long after it was asked
# for. Otherwise a delayed one would drop those frames.
_MAX_DELAY = 60 * SECOND


class Overtaken(Unreachable):
    """Another entry has got in first, so an append must be compared with the ring again."""


class OutOfTurn(Unreachable):
    """An append does not follow its session's last one."""


class Premise(NamedTuple):
    """What the server that logged an entry took for granted. Version 1 has only the defaults."""

    renames: int = 0  # how often the ring had been renamed
    # For an append that was not resolved: whether it must not begin at a channel's newest time.
    strict: bool = False
    # For one that was: the replica's position and end at that moment, and the channels whose
    # newest times its samples reached.
    place: int = 0
    end: int = 0
    reaches: Sequence[str] = ()
    retry: bool = False  # whether an earlier entry for the same append did not count

    @classmethod
    def of_resolved(cls, change: Append, ring: Ring) -> "Premise":
        """Return the premise of an append that has been resolved against this replica."""
        extents, reaches = ring.catalog.extents, list[str]()
        for track in change.block.tracks if change.block else ():
            high = track.timing.limits[1]
            reaches += (n for n in track.names if n not in extents or extents[n].last_time <= high)
        return cls(place=position_of(ring), end=ring.end, reaches=reaches)

    def to_record(self) -> dict[str, Any]:
        return {name: value for name, value in zip(self._fields, self, strict=True) if value}


def position_of(ring: Ring) -> int:
    """Return the log position of the last entry that has changed this replica."""
    return int(ring.annotations.get("place", 0))


def fence(change: Change, premise: Premise, ring: Ring | None) -> Error | None:
    """Return the error that makes a logged change void, or None if it still applies."""
    name = change.name
    if ring and premise.renames < ring.annotations.get("renames", 0):
        return Unreachable(f"ring {name!r} was renamed meanwhile")
    if isinstance(change, Append):
        if refusal := fence_writer(change, ring):
            return refusal
        if ring and _is_overtaken(change, premise, ring):
            return Overtaken(f"ring {name!r} changed at another server meanwhile")
        return None
    if isinstance(change, Open):
        session, claim = WriterState.decode(ring.writer if ring else b"").session, change.claim
        is_current = claim is None or session in (claim.after, claim.session)
        return None if is_current else busy(name, "another server")
    if ring is None:
        return None
    newest, asked = ring.clock.last, change.now
    delay = newest.steady - asked.steady if newest.boot == asked.boot else newest.wall - asked.wall
    if delay > _MAX_DELAY:
        return Unreachable(f"ring {name!r} has frames from well after this call: check the clocks")
    return None


def fence_writer(change: Append, ring: Ring | None) -> Error | None:
    """Refuse an append if its ring has gone, or another session or append has got in first."""
    name, state = change.name, ring.writer if ring else b""
    if ring and (change.ring_id == ring.id if change.ring_id else state == change.expected):
        return None
    writer = WriterState.decode(change.writer)
    if ring is None or change.ring_id or writer.ring_id not in ("", ring.id):
        return Unreachable(f"ring {name!r} was deleted or renamed")
    if not WriterState.decode(state).may_return(writer.session):
        return taken_over(name)
    return OutOfTurn(f"an earlier append to {name!r} was lost, or it has a newer connection")


def after_renames(ring: Ring | None, premise: Premise) -> Ring | None:
    """Return the ring that an entry applies to.

    The first entry that knows of a rename closes the writer's session, which goes on under the old
    name. Servers hear of a rename at different moments, so it cannot be closed then.
    """
    if ring and premise.renames > ring.annotations.get("renames", 0):
        return ring.without_writer()
    return ring


def alters_past(change: Change, before: Ring | None, after: Ring) -> bool:
    """Return whether a change has done more than add frames, so that resolving may differ now."""
    if not isinstance(change, Append):
        return not isinstance(change, Open | Expire)
    if change.hidden or (change.copying and change.copying.correction):
        return True
    return bool(change.channels and before and before.catalog.channels != after.catalog.channels)


def _is_overtaken(change: Append, premise: Premise, ring: Ring) -> bool:
    """Return whether resolving an append now might give another result than its entry has."""
    block, catalog = change.block, ring.catalog
    if not premise.place:
        # This also skips the appends of version 1 that go back in time, as its servers did.
        return block is not None and not catalog.is_in_order(block, strictly=premise.strict)
    if ring.annotations.get("altered", 0) > premise.place:
        return True
    # A change of metadata may hold for a whole gap, and so beyond the append's own times.
    relabels = any(period not in (None, NEVER) for period in change.periods or ())
    for track in block.tracks if block and ring.end > premise.end else ():
        low, reaches = track.timing.limits[0], set(premise.reaches)
        for name in track.names:
            extent = catalog.extents.get(name)
            if not extent or extent.last_frame < premise.end:
                continue
            # Frames in order lie at or after the former newest time. Late ones may lie anywhere.
            may_meet = name in reaches or catalog.late.get(name, -1) >= premise.end
            if may_meet and (relabels or low <= extent.last_time):
                return True
    return False
