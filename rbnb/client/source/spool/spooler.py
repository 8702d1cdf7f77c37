"""The thread that moves batches between a source's outbox and its spool.

It writes when a frame has gone without an ack for half a second, when the outbox is full, when the
times of spooled frames change, or when a caller forces it. It then writes all frames that have no
ack. So it writes nothing while acks keep up. If many batches are waiting, some are then kept only
on disk. Those are the spill, which is read back when its turn comes.

Frames that the ring refuses are saved as files in the spool's folder. "The lock" here is the
outbox's.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from time import monotonic
from typing import Any

from rbnb.client import log
from rbnb.client.source.queue.outbox import Batch, Outbox
from rbnb.client.source.queue.sessions import WriteSession
from rbnb.client.source.reports import Reports, UnstoredFrames, as_series
from rbnb.client.source.spool.database import Spool, to_batch, to_row
from rbnb.client.source.timing.clock import SourceClock
from rbnb.client.thread_waits import Wakeup
from rbnb.model.block import Block, merge
from rbnb.model.errors import Error
from rbnb.model.plurals import counted

POLL_SECONDS = 0.15
ACK_WAIT_SECONDS = 0.5
_MAX_READY = 256  # batches that are kept in memory to be sent next


class Spooler:
    """Writes late batches to the spool, deletes acknowledged ones, and reads the spill back."""

    def __init__(
        self,
        folder: Path,
        source: str,
        capacity: int,
        parts: tuple[Outbox, SourceClock, Reports],
        *,
        backfill: bool,
    ) -> None:
        """Open the spool. Frames that earlier sources left there go to the front of the outbox.

        A backfill has a spool of its own inside `folder`. So it can be given the live writer's
        folder, and neither locks that writer out nor sends its frames.
        """
        folder = folder / "backfill" if backfill else folder
        self._outbox, self._clock, self._reports = outbox, _, _ = parts
        self._source = source
        self._capacity = capacity
        self._spool = Spool(folder, source, backfill, self._note_damage)
        self.folder = folder
        self.failure: Error | None = None  # why the last write failed
        self._io_lock = threading.RLock()  # held while the database is in use
        self._wakeup = Wakeup()
        self._is_urgent = self._closed = False
        # Spooled batches whose times may still change, once a delay proves to be a pause.
        self._tentative: set[Batch] = set()
        self._refused = RefusedFiles(folder, source)
        try:
            backlogs = self._spool.backlogs()
        except BaseException:
            self._spool.close()
            raise
        self.sessions = [*(each.session for each in backlogs), outbox.session]
        # The notes that the spool holds on each session, so that only changes are written.
        self._notes = {each.session: self._spool.notes_on(each.session) for each in backlogs}
        self._has_rows = bool(backlogs)
        for backlog in backlogs:
            outbox.recover(*backlog)
        outbox.use_spool(self._room)

    def start(self, on_read: Callable[[], object]) -> None:
        """Start the thread. It calls `on_read`, with the lock, after it has read batches back."""
        self._on_read = on_read
        self.wake()
        threading.Thread(target=self._run, name="rbnb-spool", daemon=True).start()

    @property
    def lags(self) -> bool:
        """Whether frames that are not yet spooled take a quarter or more of the memory limit."""
        outbox = self._outbox
        return outbox.size - sum(b.size for b in outbox.batches if b.spooled) >= outbox.limit // 4

    def wake(self, *, urgent: bool = False) -> None:
        """Wake the thread. If `urgent`, memory is full, so it writes without waiting for acks."""
        self._is_urgent |= urgent
        self._wakeup.wake()

    def save_refused(self, refusals: Sequence[UnstoredFrames], batch: Batch, first: int) -> None:
        """Save refused frames to files. Call this before an ack removes them from the spool.

        `batch` and the frame number `first` say where their append starts, and name the files.
        """
        self._refused.save(refusals, f"{batch.session.id[:8]}-{first}")

    def commit(self, *, everything: bool = False) -> bool:
        """Bring the spool up to date, and return whether that worked. Call it without the lock.

        With `everything`, all unacknowledged frames are written, even if their acks are not late.
        """
        with self._io_lock:
            if self._closed:
                return False
            try:
                self._write(everything)
            except Error as error:
                self._fail(error)
                return False
            return True

    def close(self) -> None:
        """Write all unacknowledged frames, and close the spool. `failure` says if that failed."""
        with self._io_lock:
            self.commit(everything=True)
            if not self._closed:
                self._closed = True
                self._spool.close()
        self.wake()

    @property
    def _room(self) -> int:
        """The spool's capacity minus the size of the files of refused frames, but at least half."""
        return self._capacity - min(self._refused.nbytes, self._capacity // 2)

    def _run(self) -> None:
        while not self._closed:
            self._wakeup.wait(POLL_SECONDS)
            with self._io_lock:
                try:
                    if not self._closed:
                        self._read()
                    self.commit()
                except Error as error:
                    self._fail(error)
                except Exception as error:
                    log.exception("the spool %s failed", self.folder)
                    self._fail(Error(f"the spool failed: {error!r}"))

    def _fail(self, error: Error) -> None:
        """Record that the spool has failed, and keep new frames in memory until a write works."""
        with self._outbox.lock:
            if self.failure is None:
                text = f"source {self._source!r} keeps new frames only in memory: {error}"
                self._reports.warn(text)
            self.failure = error
            self._outbox.use_spool(None)
            self._outbox.changed.notify_all()

    def _note_damage(self, text: str) -> None:
        with self._outbox.lock:
            self._reports.add_loss(0, text)

    def _write(self, everything: bool) -> None:
        """Write the batches and notes that are due. The outbox's lock is free during the I/O."""
        outbox = self._outbox
        with outbox.lock:
            batches = self._due(everything)
            held = {each for each in batches if each.is_held}
            obsolete = [*outbox.obsolete]
            notes = self._changed_notes(bool(batches))
            is_in_use = batches or outbox.spill.batches or any(b.spooled for b in outbox.batches)
        rows = [*map(to_row, batches)]
        if batches or obsolete or notes:
            changed = {key: note for own in notes.values() for key, note in own.items()}
            self._spool.write(rows, obsolete, changed)
        with outbox.lock:
            del outbox.obsolete[: len(obsolete)]
            for session, own in notes.items():
                self._notes.setdefault(session, {}).update(own)
            if batches:
                self._note_written(batches, [len(row.data) for row in rows], held)
        self._has_rows |= bool(batches)
        if self._has_rows and not is_in_use:
            self._spool.shrink()
            self._has_rows, self._notes = False, {}

    def _due(self, everything: bool) -> list[Batch]:
        """Return the batches to write now: the new ones, and those whose times have changed."""
        outbox = self._outbox
        self._tentative = {each for each in self._tentative if not each.removed}
        has_new_guess = [jump for jump in outbox.open_jumps() if jump.lower_guess()]
        changed = [each for each in self._tentative if has_new_guess or not each.is_held]
        # Changes alone never wait for room, so they stay in the open batch while there is none.
        is_open = outbox.frames or (outbox.changes and not outbox.is_full)
        waiting = (each.created for each in outbox.batches if not each.spooled)
        oldest = min(waiting, default=outbox.created if is_open else None)
        is_late = oldest is not None and monotonic() - oldest >= ACK_WAIT_SECONDS
        if not (is_late or everything or self._is_urgent or changed):
            return []
        self._is_urgent = False
        outbox.close_batch()
        return [*changed, *(each for each in outbox.batches if not each.spooled)]

    def _note_written(self, batches: list[Batch], sizes: list[int], held: set[Batch]) -> None:
        """Mark batches as spooled, and free the memory of those that will not be sent soon.

        The batches in `held` stay in memory, since their times may still change.
        """
        outbox = self._outbox
        self._tentative = self._tentative.difference(batches) | held
        for batch, size in zip(batches, sizes, strict=True):
            outbox.note_spooled(batch, None if batch in held else size)
        outbox.spill_out(_MAX_READY, lambda each: each.spooled and each not in self._tentative)
        self.failure = None
        outbox.use_spool(self._room)
        outbox.changed.notify_all()

    def _changed_notes(self, writing: bool) -> dict[WriteSession, dict[tuple[str, str], Any]]:
        """Return the notes that have changed, of the sessions that are or will be in the spool."""
        own = self._outbox.session
        if writing and own.shift is None:
            own.timescale.note(self._clock)
        changed = {}
        for session in {*self._notes, own} if writing else {*self._notes}:
            known = self._notes.get(session, {})
            notes = self._spool.notes_on(session).items()
            if new := {key: note for key, note in notes if known.get(key) != note}:
                changed[session] = new
        return changed

    def _read(self) -> None:
        """Read the next spilled batches back, if the sender is about to run out of batches."""
        outbox = self._outbox
        with outbox.lock:
            count, size = outbox.ready()
            if not outbox.spill.batches or count > _MAX_READY // 2 or size > outbox.limit // 8:
                return
            after, until = outbox.spill.after, outbox.spill_end
        sessions = {each.id: each for each in (*self._notes, outbox.session)}
        rows = self._spool.read(after, _MAX_READY - count, outbox.limit // 4 - size)
        batches = [to_batch(row, sessions[row.session]) for row in rows if row.id < until]
        damage = f"lost, since the spool {self.folder} is damaged"
        with outbox.lock:
            if not batches:
                self._reports.add_loss(outbox.forget_spill(), f"frames are {damage}")
            for batch, is_sound in batches:
                outbox.spill_in(batch)
                if not is_sound:
                    outbox.discard(batch)
                    what = "frames are" if batch.end > batch.first else "metadata is"
                    self._reports.add_loss(batch.end - batch.first, f"{what} {damage}")
            outbox.changed.notify_all()
            self._on_read()


class RefusedFiles:
    """Saves the frames that a ring has refused as .npz files in the spool's folder."""

    def __init__(self, folder: Path, source: str) -> None:
        self._folder = folder
        self._source = source
        self.nbytes = sum(each.stat().st_size for each in folder.glob("refused-*.npz"))

    def save(self, refusals: Sequence[UnstoredFrames], label: str) -> None:
        """Write the frames of one append to files that are named after `label`.

        Frames that are refused again after a lost connection have the same label, so they replace
        their file.
        """
        from rbnb.formats.save import ExportOptions, save

        channels = {name: each for refusal in refusals for name, each in refusal.channels.items()}
        for number, block in enumerate(_merged([each.block for each in refusals])):
            part = f"-{number}" if number else ""
            path = self._folder / f"refused-{label}{part}.npz"
            count = counted(block.count, "frame")
            try:
                save([as_series(self._source, block, channels)], path, ExportOptions("npz"))
                self.nbytes += path.stat().st_size
            except (Error, OSError) as error:  # waiting for room would lose newer frames too
                log.error("cannot keep the refused %s in %s: %s", count, path, error)
            else:
                log.warning("source %r keeps the refused %s in %s", self._source, count, path)


def _merged(blocks: Sequence[Block]) -> Iterator[Block]:
    """Merge blocks, as far as each channel keeps one type."""
    kinds = {(name, place[1].type) for each in blocks for name, place in each.places.items()}
    if len(kinds) == len(dict(kinds)):
        firsts = accumulate((each.count for each in blocks), initial=0)
        yield merge([*map(Block.renumbered, blocks, firsts)])
    else:
        yield from _merged(blocks[: len(blocks) // 2])
        yield from _merged(blocks[len(blocks) // 2 :])
