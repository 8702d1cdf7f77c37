"""`ImportWriter`: stores plans, as the ring's writer if it can be that, and else as a backfill."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict

import rbnb
from rbnb.importer.plan import ImportPlan
from rbnb.importer.ring_reader import RingReader
from rbnb.model.channel import Channel
from rbnb.model.errors import Denied, Error, SourceBusy
from rbnb.model.info import REPLACED
from rbnb.model.names import a_few
from rbnb.model.times import as_datetime64
from rbnb.system.context_manager import ClosedOnExit


class ImportWriter(ClosedOnExit):
    """Opens its sessions only when it has samples for them, so a refused file creates no ring.

    `connect` opens a source. It takes the argument `backfill`, and must not wait for a lease.
    """

    def __init__(
        self, ring: RingReader, admin: rbnb.Admin, connect: Callable[..., rbnb.Source]
    ) -> None:
        self._ring, self._admin, self._connect = ring, admin, connect
        self._leased: rbnb.Source | None = None
        self._backfill: rbnb.Source | None = None
        self._declared: dict[str, Channel] = {}  # what the backfill has said of its channels
        # Once another writer has been seen, the ring is left to it, also while it is away.
        self._has_seen_writer = False

    def store(self, plans: Sequence[ImportPlan], progress: Callable[[int], object]) -> list[str]:
        """Carry out the plans, and return notes for the user."""
        for plan in plans:  # hiding needs more rights than writing, so it comes first
            self._hide(plan)
        if not (plans := [each for each in plans if each.survey.filled]):
            return []
        before = self._frames()
        notes = [*dict.fromkeys(note for plan in plans for note in self._write(plan, progress))]
        held = self._frames()
        if held.start > before.stop:  # by a limit on age or a live writer, which no plan foresees
            raise Error(
                f"ring {self._ring.source!r} is too small, and has kept only {len(held):,} of the"
                f" {held.stop - before.stop:,} new frames: import again with --archive all"
            )
        if dropped := held.start - before.start:
            notes.append(
                f"The ring is full, and has dropped its oldest frames to make room: {dropped:,}."
                " --archive all keeps everything."
            )
        return notes

    def close(self) -> None:
        with ExitStack() as stack:
            for session in filter(None, [self._leased, self._backfill]):
                stack.enter_context(session)

    def _hide(self, plan: ImportPlan) -> None:
        """Hide the old samples that no replacing frame reaches."""
        for (low, high), names in plan.to_hide.items():
            channels = [f"{self._ring.source}/{name}" for name in names]
            try:
                self._admin.hide(channels, as_datetime64(low), as_datetime64(high + 1), REPLACED)
            except Denied as error:
                raise Denied(
                    f"--replace must hide samples of {a_few(channels)} where the file's first or"
                    f" last rows have no value, but {error}; --columns leaves channels out"
                ) from None

    def _write(self, plan: ImportPlan, progress: Callable[[int], object]) -> list[str]:
        writer, notes = self._session(plan)
        for name, content in plan.group.survey.contents.items():
            fields = asdict(content.channel)
            del fields["history"]  # a file has one version
            writer.register(name, **fields)
        for time, twins in plan.twins.items():
            # Only the ring's writer can add a sample that equals a stored one, and only at the end.
            if writer is self._leased and all(plan.newest.get(name) == time for name in twins):
                writer.flush({name: each.new for name, each in twins.items()}, late="refuse")
            else:
                writer.flush({name: each.whole for name, each in twins.items()}, late="replace")
        for frame in plan.frames():
            if filled := {name: series for name, series in frame.items() if len(series)}:
                writer.flush(filled, late="replace" if plan.replaces else "merge")
                progress(sum(map(len, filled.values())))
        writer.sync()
        return notes

    def _session(self, plan: ImportPlan) -> tuple[rbnb.Source, list[str]]:
        """Return the source that is to write a plan, with a note if it is a backfill."""
        # As the ring's writer, an import would pass its unit on to the next, which may be a station
        # that is only cut off.
        goes_on = not (plan.is_late or plan.other_units)
        if not (self._leased or self._has_seen_writer):
            self._has_seen_writer = bool((ring := self._ring.info()) and ring.connected)
            if goes_on and not self._has_seen_writer:
                with suppress(SourceBusy):  # its writer may yet come back, or it is a mirror's copy
                    self._leased = self._connect(backfill=False)
        if goes_on and self._leased:
            return self._leased, []
        # A session cannot take back what it has said, so other metadata needs a new one.
        contents = plan.group.survey.contents
        channels = {name: each.channel.metadata for name, each in contents.items()}
        is_other = any(self._declared.get(name, each) != each for name, each in channels.items())
        if self._backfill and is_other:
            ended, self._backfill, self._declared = self._backfill, None, {}
            ended.close()
        self._backfill = self._backfill or self._connect(backfill=True)
        self._declared |= channels
        why = "The ring has another writer" if goes_on else "Samples are late"
        why = "Samples are in another unit" if plan.other_units else why
        return self._backfill, [
            f"{why}, so this is a backfill: monitors and triggers pass over it."
        ]

    def _frames(self) -> range:
        return ring.frames if (ring := self._ring.info()) else range(0)
