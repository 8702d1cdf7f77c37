"""The entries of a ring's log: how a change is encoded, and when it is void.

An entry that the ring refuses is void: it stays in the log, and every server skips it. This keeps
out stale writers. Each append names the writer state that it expects, so the late appends of a
paused or cut-off server no longer match. A refusal that depends on the server, as for a full disk,
does not make an entry void. It stalls that server's replica instead.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged, Error, InvalidArgument, NotFound, SourceBusy, Unreachable
from rbnb.model.times import SECOND
from rbnb.server.leases import busy
from rbnb.store import Append, Change, Open, Ring, WriterState, taken_over
from rbnb.system.clocks import ClockReading
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.messages import decode_channel, encode_channel
from rbnb.wire.zero_copy import field, parse

# The errors that make an entry void. Every server raises them alike.
VOIDING = (InvalidArgument, NotFound, SourceBusy, Unreachable)

# A change such as a clear is void if the ring has frames from over this long after it was asked
# for. Otherwise a delayed one would drop those frames.
_MAX_DELAY = 60 * SECOND


class LogEntry(NamedTuple):
    """One entry of a ring's log.

    It is encoded as `head`, a line of JSON with the change's kind and fields, followed by any
    frames and channel metadata as the proto's `Append`.
    """

    head: dict[str, Any]
    block: Block | None = None
    channels: Sequence[tuple[str, Channel]] = ()

    @classmethod
    def of(cls, change: Change) -> "LogEntry":
        assert change.kind, "a change needs a kind before a cluster can log it"
        head = {"kind": change.kind, **change.to_record(), **_clock_fields(change.now)}
        return cls(head, change.block, change.channels)

    def to_change(self, name: str) -> Change:
        """Return the change that this entry makes to the ring `name`."""
        head, block, channels = self
        kind = head["kind"]
        if not (make := Change.by_kind.get(kind)):
            raise Damaged(f"the log of ring {name!r} has an entry {kind!r} of a later release")
        arguments = make.from_record(head)
        return make(name, now=_clock_of(head), block=block, channels=channels, **arguments)

    def encode(self) -> bytes:
        described = pb.Append(channels=[encode_channel(*item) for item in self.channels])
        block = field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(self.block)) if self.block else []
        head = json.dumps(self.head).encode()
        return b"".join([head, b"\n", described.SerializeToString(), *block])

    @classmethod
    def decode(cls, data: bytes) -> "LogEntry":
        head, _, rest = data.partition(b"\n")
        append, bulk = parse(pb.Append, rest)
        return cls(
            json.loads(head),
            decode_block(append.block, 0, bulk) if append.HasField("block") else None,
            [(each.name, decode_channel(each)) for each in append.channels],
        )


def position_of(ring: Ring) -> int:
    """Return the log position of the last entry that has changed this replica."""
    return int(ring.annotations.get("place", 0))


def tag_of(ring: Ring) -> int:
    """Return the random tag of the last entry that has changed this replica, or 0 if unknown."""
    return int(ring.annotations.get("tag", 0))


def annotations_at(position: int, tag: int) -> dict[str, int]:
    """Return the `Ring.annotations` that store a log position in the same commit as its frames."""
    return {"place": position, "tag": tag}


def fence(change: Change, ring: Ring | None) -> Error | None:
    """Return the error that makes a logged change void, or None if it still applies.

    It is void if another session or append has got in first, or if it was delayed too long.
    """
    name, state = change.name, ring.writer if ring else b""
    if isinstance(change, Append):
        if state == change.expected:
            return None
        if not WriterState.decode(state).may_return(WriterState.decode(change.writer).session):
            return taken_over(name)
        return Unreachable(f"an earlier append to {name!r} was lost, or it has a newer connection")
    if isinstance(change, Open):
        assert change.claim
        is_current = WriterState.decode(state).session in (change.claim.after, change.claim.session)
        return None if is_current else busy(name, "another server")
    if ring is None:
        return None
    newest, asked = ring.clock.last, change.now
    delay = newest.steady - asked.steady if newest.boot == asked.boot else newest.wall - asked.wall
    if delay > _MAX_DELAY:
        return Unreachable(f"ring {name!r} has frames from well after this call: check the clocks")
    return None


def _clock_fields(now: ClockReading) -> dict[str, Any]:
    return {"now": now.wall, "clock": now[1:]}


def _clock_of(head: dict[str, Any]) -> ClockReading:
    """Return an entry's time.

    Entries of older releases have only the wall clock's time, and their `Open` entries have none.
    """
    wall = head.get("now", 0)
    return ClockReading(wall, *head["clock"]) if "clock" in head else ClockReading.of_wall(wall)
