"""The entries of a ring's log: how a change is encoded. `fence` says when one is void."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rbnb.cluster.fence import Premise
from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged
from rbnb.store import Change, ChangeContext, Ring
from rbnb.system.clocks import ClockReading
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.messages import decode_channel, encode_channel
from rbnb.wire.zero_copy import field, parse

_NO_PREMISE = Premise()


@dataclass(frozen=True)
class NoteRename(Change):
    """Follows a rename in the directory. Its premise voids what is still asked by the old name."""

    kind = "renamed"

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return self._existing(ring)


class LogEntry(NamedTuple):
    """One entry of a ring's log.

    It is encoded as `head`, a line of JSON with the change's kind and fields, followed by any
    frames and channel metadata as the proto's `Append`.
    """

    head: dict[str, Any]
    block: Block | None = None
    channels: Sequence[tuple[str, Channel]] = ()

    @classmethod
    def of(cls, change: Change, premise: Premise = _NO_PREMISE) -> "LogEntry":
        assert change.kind, "a change needs a kind before a cluster can log it"
        head = {"kind": change.kind, **change.to_record(), **_clock_fields(change.now)}
        if record := premise.to_record():
            head["premise"] = record
        return cls(head, change.block, change.channels)

    @property
    def premise(self) -> Premise:
        return Premise(**self.head.get("premise", {}))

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


def _clock_fields(now: ClockReading) -> dict[str, Any]:
    return {"now": now.wall, "clock": now[1:]}


def _clock_of(head: dict[str, Any]) -> ClockReading:
    """Return an entry's time.

    Entries of older releases have only the wall clock's time, and their `Open` entries have none.
    """
    wall = head.get("now", 0)
    return ClockReading(wall, *head["clock"]) if "clock" in head else ClockReading.of_wall(wall)
