"""`Append`: the change that stores frames and channel metadata."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rbnb.model.errors import SourceBusy, Unreachable
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.disk_space import Purpose
from rbnb.store.changes.change import Change, ChangeContext
from rbnb.store.late.index_cache import IndexCache
from rbnb.store.late.labels import over_dropped
from rbnb.store.late.policy import LatePolicy
from rbnb.store.late.resolution import resolve
from rbnb.store.ring.corrections import corrected_copy, hiding, kept_units, telling_copies_to_keep
from rbnb.store.ring.hidden import HiddenRange
from rbnb.store.ring.metadata import ALWAYS, Period
from rbnb.store.ring.ring import Correction, Ring
from rbnb.store.ring.view import RingView
from rbnb.store.writer_state import Advance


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
    leaseless session has no writer state, and gives the `ring_id` and its `advance` instead.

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
    keep: tuple[str, int, int] | None = None  # the arguments for `telling_copies_to_keep`
    copying: Copying | None = None  # set for a mirror
    repeats: int = 0  # that resolving has left out
    advance: Advance | None = None  # None too for a leaseless session that never resends
    report: AppendReport = field(default_factory=AppendReport, compare=False)

    @property
    def purpose(self) -> Purpose:
        return Purpose.FRAMES if self.has_data else Purpose.BOOKKEEPING

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring:
        ring = self._writable(ring)
        if self.needs_resolving(ring):
            return self.resolved(ring, context.commit.view, context.sample_indexes).apply(
                ring, context
            )
        context.reserve(self.name, self.demand(ring))
        if self.copying:
            ring = self._corrected(self._disowned(ring), self.copying, context.commit)
        elif self.ring_id and self.block and ring.is_copy:
            changes = zip(self.channels, self.periods or (), strict=False)
            catalog = ring.catalog.with_foreign(self.block.renumbered(ring.end), changes)
            ring = ring._replace(catalog=catalog)
        if self.channels or self.repeats or self.hidden:
            before, ring = ring, self._described(ring)._replace(repeats=ring.repeats + self.repeats)
            if self.copying:
                self._warn(kept_units(before, ring, self.channels), context.commit)
            ring = hiding(ring, self.hidden, self.now)
            ring = telling_copies_to_keep(ring, *self.keep) if self.keep else ring
        if self.advance:
            ring = ring._replace(sequences=self.advance.applied(ring.sequences))
        writer = ring.writer if self.ring_id else self.writer
        if self.block is None:
            return ring._replace(writer=writer)
        return ring.appended(self.block, writer, self.now, context.commit)

    def needs_resolving(self, ring: Ring) -> bool:
        policy, block = self.policy, self.block
        return bool(policy and block and not policy.is_needless(block, ring.catalog))

    def resolved(
        self, ring: Ring, view_of: Callable[[Ring], RingView], sample_indexes: IndexCache
    ) -> "Append":
        """Return the append without its repeats, and with all that it hides and relabels."""
        assert self.block and self.policy
        done = replace(self, policy=None)
        ring = self._described(self._disowned(ring))
        view = view_of(hiding(ring, self.hidden, self.now))
        found = resolve(self.block, self.policy, view, sample_indexes, self.hidden)
        ring.hidden.check_room(len(found.hidden) - len(self.hidden))
        self.report.repeats = found.repeats
        periods = list(self.periods or ()) or [None] * len(self.channels)
        return replace(
            done,
            block=found.block,
            repeats=found.repeats,
            hidden=found.hidden,
            keep=over_dropped(found.described, view),
            channels=[*self.channels, *((name, change) for name, change, _ in found.described)],
            periods=[*periods, *(period for _, _, period in found.described)],
        )

    def to_record(self) -> dict[str, Any]:
        optional: dict[str, Any] = {
            "ring_id": self.ring_id,
            "periods": list(self.periods or ()) or [None] * len(self.channels),
            "hidden": self.hidden,
            "keep": self.keep,
            "copying": self.copying,
            "repeats": self.repeats,
            "advance": self.advance,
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
            "keep": tuple(record["keep"]) if "keep" in record else None,
            "copying": Copying.from_record(record["copying"]) if "copying" in record else None,
            "repeats": record.get("repeats", 0),
            "advance": Advance(*record["advance"]) if "advance" in record else None,
        }

    def _writable(self, ring: Ring | None) -> Ring:
        if ring is None or self.ring_id not in ("", ring.id):
            # The writer will open the ring again, and so make a new one.
            raise Unreachable(f"ring {self.name!r} was deleted or renamed")
        if not self.ring_id and ring.writer != self.expected:
            raise taken_over(self.name)
        if self.advance and self.advance.is_stale(ring.sequences):
            raise Unreachable(f"another connection has stored these frames in {self.name!r}")
        return ring

    def _described(self, ring: Ring) -> Ring:
        """Return the ring with this append's metadata, and with the types of its block."""
        if self.copying:
            # The origin's descriptions have no periods. Those that resolving has added follow them.
            own = [*filter(None, self.periods or ())]
            count = len(self.channels) - len(own)
            catalog = ring.catalog.described_by_origin(self.channels[:count])
            catalog = catalog.described_in_copy(self.channels[count:], own)
        else:
            periods = [ALWAYS] * len(self.channels) if self.periods is None else self.periods
            catalog = ring.catalog
            if self.ring_id and self.block:  # starting over later would undo its own metadata
                catalog = catalog.ready_for(self.block)
            catalog = catalog.described(self.channels, periods)
        return ring._replace(catalog=catalog.typed(self.block) if self.block else catalog)

    def _disowned(self, ring: Ring) -> Ring:
        disowns = self.copying and self.copying.disowns
        return ring._replace(catalog=ring.catalog.disowned()) if disowns else ring

    def _corrected(self, ring: Ring, copying: Copying, commit: Commit) -> Ring:
        if copying.correction:
            ring, warning = corrected_copy(ring, copying.correction, copying.first_held, commit)
            self._warn(warning, commit)
        return ring

    def _warn(self, warning: str, commit: Commit) -> None:
        if warning:
            commit.warnings.append(warning)
            self.report.warnings = [*self.report.warnings, warning]


def taken_over(source: str) -> SourceBusy:
    return SourceBusy(f"source {source!r} was taken over by another writer")
