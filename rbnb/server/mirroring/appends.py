"""The rules for a mirror's appends at its destination.

Any writer can claim to be a mirror, so nothing in them is trusted. The store keeps a mirror's
corrections away from samples that it has not copied: see `rbnb.store.ring.provenance`.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidFrame
from rbnb.model.names import channel_name
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.server.mirroring.destination import checked_mark, is_same_ring, may_hold_other_data
from rbnb.server.rpc.call import ServerCall
from rbnb.store import (
    MAX_REASON_BYTES,
    MAX_SPANS,
    AppendReport,
    Copying,
    Correction,
    HiddenRange,
    LateMode,
    LatePolicy,
    Ring,
)
from rbnb.wire import rbnb_pb2 as pb

_MAX_ID_BYTES = 64  # of a span


class MirrorFields(NamedTuple):
    """The fields that only a mirror's append has, once their form has been checked."""

    mark: pb.Mark
    correction: Correction | None
    hidden: list[HiddenRange]


def mirror_fields(append: pb.Append) -> MirrorFields | None:
    """Decode and check a mirror's fields. Return None for another writer's append."""
    has_correction = append.HasField("correction")
    if not append.HasField("mark"):
        if has_correction or append.hidden:
            raise InvalidFrame("only a mirror's append can have a correction or hidden spans")
        return None
    if has_correction and (append.HasField("block") or append.channels or append.hidden):
        raise InvalidFrame("an append with a correction can have no frames, channels or spans")
    if len(append.hidden) > MAX_SPANS:
        raise InvalidFrame(f"an append can have {MAX_SPANS:,} hidden spans")
    return MirrorFields(
        copy(checked_mark(append.mark)),  # so that it does not keep the whole message in memory
        _checked_correction(append.correction) if has_correction else None,
        [*map(_checked_span, append.hidden)],
    )


def _checked_correction(message: pb.Correction) -> Correction:
    kind, subject, new_name = message.kind, "", ""
    if kind == "rename":
        subject, new_name = channel_name(message.subject), channel_name(message.new_name)
    elif kind == "drop":
        subject = channel_name(message.subject)
    elif kind == "unhide":
        subject = _checked_id(message.subject)
    elif kind == "keep":
        low, high = max(message.low, MIN_TIME), min(message.high, MAX_TIME)
        if high < low:
            raise InvalidFrame("the times of a correction cannot end before they start")
        subject = message.subject and channel_name(message.subject)
        return Correction(message.number, kind, subject, "", low, high)
    elif kind != "missed":
        raise InvalidFrame(f"a correction cannot be of the kind {kind[:40]!r}")
    return Correction(message.number, kind, subject, new_name)


def _checked_span(span: pb.HiddenSpan) -> HiddenRange:
    start, end = (min(max(time, MIN_TIME), MAX_TIME) for time in (span.start, span.end))
    if end < start:
        raise InvalidFrame("a hidden span cannot end before it starts")
    if len(span.reason.encode()) > MAX_REASON_BYTES:
        raise InvalidFrame(f"a reason can have {MAX_REASON_BYTES:,} bytes")
    names, created = [*dict.fromkeys(span.channels)], min(max(span.created, 0), MAX_TIME)
    return HiddenRange(
        names, start, end - 1, span.before_frame, span.reason, _checked_id(span.id), created
    )


def _checked_id(span_id: str) -> str:
    if len(span_id.encode()) > _MAX_ID_BYTES:
        raise InvalidFrame(f"the id of a span can have {_MAX_ID_BYTES} bytes")
    return span_id


class CopySession:
    """What a mirror's Write call remembers from one append to the next."""

    def __init__(self, call: ServerCall, ring: Ring, mark: pb.Mark, opening: pb.Open) -> None:
        self._call = call
        self._source = ring.name
        self._mark = mark  # of the last append
        self._is_unproven = may_hold_other_data(ring, mark, append=opening.append)
        # The origin's channels as it last described them. It will not do so again if one of them is
        # renamed or dropped here, so those that the ring lacks are noted.
        self._described: dict[str, Channel] = {}
        self._lacking: set[str] = set()
        self._provenance: Mapping[str, object] = ring.catalog.provenance
        self._has_warned_of_spans = False

    def append_fields(
        self, fields: MirrorFields, block: Block | None, channels: Sequence[tuple[str, Channel]]
    ) -> dict[str, Any]:
        """Return the arguments with which the store's `Append` is to take a mirror's append."""
        (mark, correction, hidden), before = fields, self._mark
        if any(span.before > (block.count if block else 0) for span in hidden):
            raise InvalidFrame(
                "the `before_frame` of a hidden span lies beyond its append's frames"
            )
        # After missed corrections, a name need no longer mean the same channel at both ends.
        has_missed = correction is not None and correction.kind == "missed"
        goes_on = is_same_ring(before, mark) and mark.breaks == before.breaks
        disowns = has_missed or self._is_unproven or not goes_on
        self._mark, self._is_unproven = mark, False
        self._note_loss(before, mark)
        if correction and correction.kind in ("rename", "drop"):
            self._described = {n: c for n, c in self._described.items() if n != correction.subject}
        if channels:  # a new dict, since appends that are under way refer to the old one
            self._described = {**self._described, **dict(channels)}
        report, ring = AppendReport(), self._call.hub.rings.get(self._source)
        if ring and hidden and len(ring.hidden.spans) + len(hidden) > MAX_SPANS:
            hidden = hidden[: max(MAX_SPANS - len(ring.hidden.spans), 0)]
            report.warnings = self._warn_of_spans()
        return {
            "policy": LatePolicy(LateMode.COPY, self._described),
            "channels": self._with_lacking(channels, block, ring),
            "hidden": hidden,
            "copying": Copying(
                disowns, None if has_missed else correction, ring.first if ring else 0
            ),
            "report": report,
        }

    def _with_lacking(
        self, channels: Sequence[tuple[str, Channel]], block: Block | None, ring: Ring | None
    ) -> Sequence[tuple[str, Channel]]:
        """Add the descriptions of those of the block's channels that the ring has lost."""
        if ring and ring.catalog.provenance is not self._provenance:
            self._provenance = ring.catalog.provenance
            self._lacking = self._described.keys() - self._provenance.keys()
        if not (block and self._lacking):
            return channels
        names = self._lacking & block.places.keys() & self._described.keys()
        return [*{**{name: self._described[name] for name in names}, **dict(channels)}.items()]

    def _warn_of_spans(self) -> list[str]:
        """Warn once that spans are left out. To refuse them would cost all later frames."""
        if self._has_warned_of_spans:
            return []
        self._has_warned_of_spans = True
        warning = (
            f"the copy {self._source!r} has its limit of {MAX_SPANS:,} hidden spans, so it shows"
            " samples that its origin hides or replaces from now on"
        )
        self._call.hub.log.warning("%s", warning)
        return [warning]

    def _note_loss(self, before: pb.Mark, mark: pb.Mark) -> None:
        """Log new losses in a mirror's mark. A mirror inside this server logs them itself."""
        if not self._call.local and (mark.lost, mark.breaks) > (before.lost, before.breaks):
            losses = [f"{mark.lost:,} frames"] if mark.lost else []
            if mark.breaks:
                losses.append("the last frames of a replaced ring")
            text = " and ".join(losses)
            self._call.hub.log.warning("the mirror's copy %r lacks %s so far", self._source, text)
