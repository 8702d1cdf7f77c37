"""The changes by which an administrator corrects a ring. None of them rewrites a block."""

from collections.abc import Sequence
from dataclasses import dataclass

from rbnb.model.errors import InvalidArgument
from rbnb.model.names import not_found
from rbnb.store.archive.disk_space import Purpose
from rbnb.store.changes.change import Change, ChangeContext
from rbnb.store.ring.corrections import corrected, hiding, new_spans
from rbnb.store.ring.hidden import HiddenRange, HiddenSpans, StoredSpan
from rbnb.store.ring.metadata import Period
from rbnb.store.ring.ring import Ring

MAX_FORMER_NAMES = 8


@dataclass(frozen=True)
class _Correction(Change):
    @property
    def purpose(self) -> Purpose:
        return Purpose.BOOKKEEPING

    def _having(self, ring: Ring | None, *names: str) -> Ring:
        """Return the ring, or raise `NotFound` if it lacks one of these channels."""
        ring = self._existing(ring)
        for name in names:
            if name not in ring.catalog.channels:
                known = (f"{ring.name}/{each}" for each in ring.catalog.channels)
                raise not_found("channel", f"{ring.name}/{name}", known)
        return ring


@dataclass(frozen=True)
class Describe(_Correction):
    """Change the metadata of `channels`, for the samples from the time `since` on."""

    kind = "describe"
    since: int

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._having(ring, *(name for name, _ in self.channels))
        periods = [Period(self.since)] * len(self.channels)
        return ring._replace(catalog=ring.catalog.described(self.channels, periods))


@dataclass(frozen=True)
class RenameChannel(_Correction):
    """Give a channel another name within its source."""

    kind = "rename"
    channel: str
    new_name: str

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._having(ring, self.channel)
        if self.new_name in ring.catalog.channels:
            raise InvalidArgument(f"channel {f'{ring.name}/{self.new_name}'!r} exists already")
        return corrected(ring, "rename", self.channel, self.new_name, context.commit)


@dataclass(frozen=True)
class DropChannel(_Correction):
    """Remove a channel. Its samples stay in their blocks, unread, until those are compressed."""

    kind = "drop"
    channel: str

    @property
    def purpose(self) -> Purpose:
        return Purpose.DELETING

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return corrected(self._having(ring, self.channel), "drop", self.channel, "", context.commit)


@dataclass(frozen=True)
class Hide(_Correction):
    """Hide the samples that some channels now hold from the time `low` to `high`."""

    kind = "hide"
    names: Sequence[str]
    low: int
    high: int
    reason: str

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return hiding(self._having(ring, *self.names), [self._range], self.now)

    def span_in(self, ring: Ring) -> StoredSpan:
        """Return the span that this change has just made, even if the ring has forgotten it."""
        before = ring._replace(hidden=HiddenSpans((), ring.hidden.next_number - 1))
        return new_spans(before, [self._range], self.now)[0]

    @property
    def _range(self) -> HiddenRange:
        return HiddenRange(self.names, self.low, self.high, 0, self.reason)


@dataclass(frozen=True)
class Unhide(_Correction):
    """Remove a hidden span, if the ring still has it."""

    kind = "unhide"
    span_id: str

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        return corrected(self._existing(ring), "unhide", self.span_id, "", context.commit)


@dataclass(frozen=True)
class RenameRing(_Correction):
    """Give a ring another name. A cluster notes this in its directory, and not in a log."""

    new_name: str

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._existing(ring)
        if self.new_name in context.rings:
            raise InvalidArgument(f"source {self.new_name!r} exists already")
        former_names = (*ring.former_names[1 - MAX_FORMER_NAMES :], ring.name)
        return ring.without_writer()._replace(name=self.new_name, former_names=former_names)
