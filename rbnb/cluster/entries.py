"""The entries of a ring's log, and what each does to the ring.

An entry is void, on every server alike, if the ring refuses it. That is the fence: an append names
the writer state that it follows, so those of a paused or cut-off server fit nowhere. A refusal that
depends on the server, as for a full disk, is not one of these. It stops that server's copy.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged, Error, InvalidArgument, NotFound, SourceBusy, Unreachable
from rbnb.model.limits import Limits, LimitsRequest
from rbnb.model.times import SECOND
from rbnb.server.leases import Claim, WriterState, busy, taken_over
from rbnb.server.mirroring.destination import FORMER_DEFAULTS
from rbnb.store.archive.commit import Commit
from rbnb.store.changes import Apply, Changes, existing
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.table import RingTable
from rbnb.system.clocks import ClockReading
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.messages import decode_channel, encode_channel
from rbnb.wire.zero_copy import field, parse

VOIDING = (InvalidArgument, NotFound, SourceBusy, Unreachable)

# A resize or a clear that was held up must not take the frames that have come since.
_LATE = 60 * SECOND
# An opening that names no `default_bytes` gave these limits to a ring with no size.
_FIRST_UNSIZED = Limits(
    archive=FORMER_DEFAULTS["archive"],
    max_bytes=FORMER_DEFAULTS["max_bytes"],
    defaults=tuple(FORMER_DEFAULTS),
)


class Entry(NamedTuple):
    head: dict[str, Any]
    block: Block | None = None
    channels: Sequence[tuple[str, Channel]] = ()

    @property
    def kind(self) -> str:
        return str(self.head["kind"])

    def encode(self) -> bytes:
        described = pb.Append(channels=[encode_channel(*item) for item in self.channels])
        block = field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(self.block)) if self.block else []
        head = json.dumps(self.head).encode()
        return b"".join([head, b"\n", described.SerializeToString(), *block])

    @classmethod
    def decode(cls, data: bytes) -> "Entry":
        head, _, rest = data.partition(b"\n")
        append, bulk = parse(pb.Append, rest)
        return cls(
            json.loads(head),
            decode_block(append.block, 0, bulk) if append.HasField("block") else None,
            [(each.name, decode_channel(each)) for each in append.channels],
        )


def opening(wish: LimitsRequest, claim: Claim, default_bytes: int) -> Entry:
    head = {"wish": wish.given(), "claim": asdict(claim), "default_bytes": default_bytes}
    return Entry({"kind": "open", **head})


def appending(
    block: Block | None,
    channels: Sequence[tuple[str, Channel]],
    expected: bytes,
    writer: bytes,
    now: ClockReading,
) -> Entry:
    head = {"kind": "append", "after": expected.decode(), "writer": writer.decode()}
    return Entry(head | _clock_fields(now), block, channels)


def resizing(wish: LimitsRequest, now: ClockReading) -> Entry:
    return Entry({"kind": "resize", "wish": wish.given(), **_clock_fields(now)})


def clearing(now: ClockReading) -> Entry:
    return Entry({"kind": "clear", **_clock_fields(now)})


def aging(now: ClockReading) -> Entry:
    return Entry({"kind": "age", **_clock_fields(now)})


def _clock_fields(now: ClockReading) -> dict[str, Any]:
    return {"now": now.wall, "clock": now[1:]}


def _clock_of(head: dict[str, Any]) -> ClockReading:
    wall = head["now"]
    return ClockReading(wall, *head["clock"]) if "clock" in head else ClockReading.of_wall(wall)


def change_of(entry: Entry, name: str, ring_id: str, changes: Changes, like: Ring | None) -> Apply:
    head = entry.head
    match entry.kind:
        case "append":
            states, now = (head["after"].encode(), head["writer"].encode()), _clock_of(head)
            apply = changes.appending(name, entry.block, entry.channels, states, now, like)
        case "open":
            wish, size = LimitsRequest(**head["wish"]), head.get("default_bytes")
            unsized = Limits.unsized(size) if size else _FIRST_UNSIZED
            apply = changes.opening(name, wish, Claim(**head["claim"]), ring_id, unsized)
        case "resize":
            apply = changes.resizing(name, LimitsRequest(**head["wish"]))
        case "clear":
            apply = changes.clearing(name)
        case "age":
            apply = changes.aging(name, _clock_of(head))
        case unknown:
            raise Damaged(f"the log of ring {name!r} has an entry {unknown!r} of a later release")

    def checked(rings: RingTable, commit: Commit) -> Ring:
        if refusal := _fence(entry, name, rings):
            raise refusal
        return apply(rings, commit)

    return checked


def _fence(entry: Entry, name: str, rings: RingTable) -> Error | None:
    head, state = entry.head, rings[name].writer if name in rings else b""
    if entry.kind == "append":
        if state == head["after"].encode():
            return None
        if not WriterState.decode(state).may_return(WriterState.decode(head["writer"]).session):
            return taken_over(name)
        return Unreachable(f"an earlier append to {name!r} was lost, or it has a newer connection")
    if entry.kind == "open":
        expected = WriterState.decode(state).session in map(head["claim"].get, ("after", "session"))
        return None if expected else busy(name, "another server")
    newest, called = existing(rings, name).clock.last, _clock_of(head)
    same_boot = newest.boot == called.boot
    if (newest.steady - called.steady if same_boot else newest.wall - called.wall) > _LATE:
        return Unreachable(f"ring {name!r} has frames from well after this call: check the clocks")
    return None
