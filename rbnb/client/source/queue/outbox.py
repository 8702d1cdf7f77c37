"""A source's queue, which holds its frames from `flush` until the server acknowledges them.

- New frames gather in the open batch, `frames`. It is closed, and becomes a `Batch`, when it is
  large, is about to be sent, or the next frame has another mode for late samples.
- Changes to channels are batches too, which have no frames. So they keep their place among the
  frames, also in the spool and when they are sent again.
- A frame's number in its session never changes. Frames that are dropped leave a hole.
- A batch stays until its ack. With a spool, the batches in the middle of a long queue are only on
  disk: they are the `spill`.
- Some batches are held back. Their run has suddenly lagged behind the clock (a `LagJump`), and
  their times are final only after the verdict on whether it paused. See `timing.pauses`.
- Everything here happens under `lock`, which all the source's threads share. There is no I/O.
"""

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from time import monotonic

from rbnb.client.source.frames.assembly import to_block
from rbnb.client.source.frames.channels import Channels, add_changes
from rbnb.client.source.frames.encoders import Encoders
from rbnb.client.source.frames.queued_frame import (
    PIECE_OVERHEAD,
    Frame,
    LateMode,
    RecordFormat,
    record_as_piece,
)
from rbnb.client.source.queue.sessions import WriteSession
from rbnb.client.source.timing.pauses import LagJump
from rbnb.model.block import Block
from rbnb.model.channel import Channel

MAX_BATCH_BYTES = 2 << 20
BATCH_OVERHEAD = 512  # for a batch's Python objects, where batches can be many and small
_CHANGE_OVERHEAD = 256
_PARTS = 16  # a batch takes at most about 1/_PARTS of the queue

_ID = attrgetter("id")
_NOTHING = Block(0, 0, ())


@dataclass(slots=True, eq=False)
class Batch:
    """Consecutive frames of one session, from number `first` up to `end`.

    Or else it has no frames, and `changes` to channels that hold from frame `first` on.
    """

    id: int  # rises through all sessions
    session: WriteSession
    first: int
    end: int
    size: int
    # The block or, until that is made, the arguments for `to_block`.
    content: Block | tuple[list[Frame], RecordFormat | None, Encoders]
    changes: tuple[tuple[str, Channel], ...] = ()
    changes_done: int = 0  # how many of them the server has acknowledged or refused
    late: LateMode = "refuse"
    allow_future: bool = False
    provisional: frozenset[str] = frozenset()  # channels stamped before the clock was settled
    jumps: tuple[LagJump, ...] = ()  # the jumps that may still move its times
    created: float = 0.0  # on the monotonic clock
    sent: bool = False  # if so, the server may have stored it
    spooled: bool = False
    removed: bool = False  # it has left the outbox

    @classmethod
    def of_changes(
        cls, id: int, session: WriteSession, number: int, changes: Mapping[str, Channel]
    ) -> "Batch":
        """Return a batch of changes that hold from the frame with this number on."""
        size = BATCH_OVERHEAD + sum([_CHANGE_OVERHEAD + len(repr(c)) for c in changes.values()])
        return cls(id, session, number, number, size, _NOTHING, tuple(changes.items()))

    @property
    def is_held(self) -> bool:
        """Whether the batch must wait, since its times depend on a `LagJump` that is still open."""
        return any(jump.is_open for jump in self.jumps)

    def block(self) -> Block:
        """Return the frames as one block, numbered from 0.

        This may be called without the lock, and by two threads at once.
        """
        content, final = self.content, not (self.jumps and self.is_held)
        if isinstance(content, Block):
            return content
        block = to_block(*content)
        if final:
            self.content = block
        return block


@dataclass(slots=True)
class Spill:
    """The totals of the batches that are only in the spool, and not in memory.

    In the queue's order, they come after the batch `after`, and before all later ones in memory.
    """

    after: int = 0  # the id of a batch
    batches: int = 0
    frames: int = 0
    size: int = 0
    sessions: dict[WriteSession, int] = field(default_factory=dict)  # the batches per session


class Outbox:
    """The queue of unacknowledged frames, and the count of the memory that they take."""

    def __init__(self, limit: int, session: WriteSession, channels: Channels) -> None:
        self._channels = channels
        self.lock = threading.RLock()  # so that a signal handler may flush or close
        self.changed = threading.Condition(self.lock)
        self.session = session  # of new frames
        self.batches: deque[Batch] = deque()
        self.spill = Spill()
        self.limit = limit  # the most bytes in memory
        self.capacity = limit  # the most bytes in memory and in the spool together
        self.size = 0  # in memory
        self.room = limit  # from this size on, a flush must call `Waiter.until_room`
        # When `size` reaches this, the open batch is full.
        self.batch_full_at = self._batch_bytes = min(limit // _PARTS, MAX_BATCH_BYTES)
        self.dropped = 0
        self.last_id = 0  # of the newest closed batch
        self.jumps: list[LagJump] = []  # all that may still be open
        self.obsolete: list[int] = []  # the ids of batches that the spool can delete
        # The open batch. Any frames in it that are just bytes are records in the format `packing`.
        self.frames: list[Frame] = []
        self.packing: RecordFormat | None = None
        self.changes: dict[str, Channel] = {}  # to channels; they go before its frames
        self.late: LateMode = "refuse"
        self.allow_future = False
        self._stamped: dict[str, bool] = {}  # whether each channel has provisional stamps
        self.created = 0.0  # when the open batch got its first frame or change
        self._closed_size = 0
        self._number = 0  # the number of the open batch's first frame
        self._closed_frames = 0
        self._acknowledged = 0  # how many frames of the oldest batch have their ack

    @property
    def pending(self) -> int:
        """The number of frames that are not acknowledged, in memory or in the spool."""
        return len(self.frames) + self._closed_frames - self._acknowledged + self.spill.frames

    @property
    def is_empty(self) -> bool:
        """Whether every frame and every change to a channel is acknowledged."""
        return not (self.frames or self.batches or self.spill.batches or self.changes)

    @property
    def is_full(self) -> bool:
        """Whether memory and the spool together are full.

        If only memory is full, there is room again once the spool has taken some frames.
        """
        return self.size + self.spill.size >= self.capacity

    @property
    def oldest_id(self) -> int:
        """The id of the oldest batch that is not acknowledged."""
        closed = self.batches[0].id if self.batches else self.last_id + 1
        return min(closed, self.spill.after + 1) if self.spill.batches else closed

    @property
    def spill_end(self) -> int:
        """The id of the first batch after the spill."""
        later = bisect_left(self.batches, self.spill.after + 1, key=_ID)
        return self.batches[later].id if later < len(self.batches) else self.last_id + 1

    def holds(self, session: WriteSession) -> bool:
        """Return whether anything of a session is left. It must be the oldest session."""
        is_open = session is self.session and (self.frames or self.changes)
        if is_open or self.spill.sessions.get(session):
            return True
        return bool(self.batches) and self.batches[0].session is session

    def add(
        self,
        frame: Frame,
        size: int,
        allow_future: bool = False,
        jumps: list[LagJump] | None = None,
        stamps: Mapping[str, int | None] | None = None,
    ) -> None:
        """Add a frame to the open batch.

        `jumps` and `stamps` are the builder's attributes of those names. This empties `jumps`.
        """
        if size >= self._batch_bytes:  # a frame this large gets a batch of its own
            self.close_batch()
        while jumps:
            if (jump := jumps.pop()) not in self.jumps:
                self.close_batch()  # the frames before it need not wait for the verdict
                self.jumps.append(jump)
        if stamps:
            self._note_stamps(stamps, allow_future)
        if not self.frames:
            self.created = monotonic()
        self.allow_future |= allow_future
        self.size += size
        self.frames.append(frame)

    def add_record(self, record: bytes, packing: RecordFormat) -> None:
        """Add a frame that is one timed record, as bare bytes if the open batch allows that."""
        if self.packing in (None, packing) and packing.size < self._batch_bytes:
            self.created = self.created if self.frames else monotonic()
            self.packing = packing
            self.size += packing.size
            self.frames.append(record)
        else:
            self.add(record_as_piece(record, packing), len(record) + PIECE_OVERHEAD)

    def add_changes(self, changes: Mapping[str, Channel], *, must_follow: bool) -> None:
        """Queue changes to channels. Unless they `must_follow` the open batch, they go first."""
        if must_follow:
            self._cut_batch()
        if not (self.frames or self.changes):
            self.created = monotonic()
        add_changes(self.changes, changes.items())

    def use_mode(self, late: LateMode) -> None:
        """Set the mode of the next frames. All frames of a batch have the same."""
        if late != self.late:
            self._cut_batch()
            self.late = late

    def open_jumps(self) -> list[LagJump]:
        self.jumps = [each for each in self.jumps if each.is_open]
        return self.jumps

    def limit_held_frames(self, now: int) -> None:
        """Decide all open jumps now, if their held batches block at least half of the queue.

        This is called when the queue is full.
        """
        if self.open_jumps():
            free = sum([each.size for each in takewhile(lambda b: not b.is_held, self.batches)])
            if 2 * free <= self.size:
                for jump in self.jumps:
                    jump.conclude_for_room(now)

    def close_batch(self) -> None:
        """Put the open batch's changes and its frames at the queue's end, as a `Batch` each."""
        if changes := self.changes:
            batch = Batch.of_changes(self.last_id + 1, self.session, self._number, changes)
            if changes is self.changes:  # else a signal handler has closed this batch meanwhile
                batch.created, self.last_id, self.changes = self.created, batch.id, {}
                self.batches.append(batch)
                self._resize(batch.size)
        if frames := self.frames:
            batch = Batch(0, self.session, 0, 0, 0, _NOTHING, created=self.created)
            if self._stamped:
                batch.provisional = frozenset(name for name, yes in self._stamped.items() if yes)
            if self.jumps:
                batch.jumps = tuple(self.open_jumps())
            count = len(frames)
            if frames is not self.frames:  # a signal handler has closed this batch meanwhile
                return
            # Ctrl-C and signal handlers can interrupt only at a call. There is no call from here to
            # the last line, so the change is atomic.
            batch.content = frames, self.packing, self._channels.encoders
            batch.late, batch.allow_future = self.late, self.allow_future
            batch.id = self.last_id = self.last_id + 1
            batch.first, batch.size = self._number, self.size - self._closed_size
            batch.end = self._number = self._number + count
            self._closed_frames += count
            self._closed_size, self.batch_full_at = self.size, self.size + self._batch_bytes
            self.frames, self.packing, self.allow_future, self._stamped = [], None, False, {}
            self.batches.append(batch)

    def close_full_batch(self) -> None:
        """Close the open batch, which is full, and make its block in the flushing thread.

        numpy often releases the GIL. If the sender's thread made the block while the program is
        busy, it would wait 5 ms each time to get the GIL back.
        """
        self.close_batch()
        if self.batches and not self.batches[-1].jumps:
            self.batches[-1].block()

    def unsent(self, first_id: int, session: WriteSession) -> Iterator[Batch]:
        """Yield a session's batches from the id `first_id` on, as far as they can be sent now."""
        batches, spill = self.batches, self.spill
        while True:
            place = len(batches)
            if place and batches[-1].id >= first_id:
                place = bisect_left(batches, first_id, key=_ID)
            elif spill.batches or session is not self.session:
                return
            elif (self.frames or self.changes) and not self.jumps:
                self.close_batch()
            else:
                return
            batch = batches[place]
            is_next = batch.session is session and not (spill.batches and batch.id > spill.after)
            if not is_next or (batch.jumps and batch.is_held):
                return
            yield batch
            first_id = batch.id + 1

    def acknowledge(self, session: WriteSession, sequence: int) -> None:
        """Remove a session's frames before number `sequence`, which the server has dealt with.

        It stops at a batch of changes, which is removed when it has its own ack.
        """
        batches = self.batches
        while batches and batches[0].session is session and batches[0].first < sequence:
            if batches[0].changes or (self.spill.batches and batches[0].id > self.spill.after):
                return
            if batches[0].end > sequence:
                self._acknowledged = sequence - batches[0].first
                return
            self._acknowledged = 0
            self._remove(batches.popleft())

    def drop_oldest(self) -> bool:
        """Drop the oldest batch of frames that was never sent, and return whether there was one.

        A batch that was sent may be stored already, so it stays. So do changes to channels.
        """
        self.close_batch()
        passed: list[Batch] = []
        for batch in self._ready():
            if not batch.changes:
                self.dropped += batch.end - batch.first
                self.discard(batch)
                self._join_changes([each for each in passed if each.session is batch.session])
                return True
            passed.append(batch)
        return False

    def discard(self, batch: Batch) -> None:
        self.batches.remove(batch)
        self._remove(batch)

    def abandon(self) -> list[Batch]:
        """Empty the queue, and return the batches that were in memory.

        Nothing is deleted from the spool.
        """
        self.close_batch()
        batches, self.batches, self.spill = [*self.batches], deque(), Spill()
        if batches and self._acknowledged:
            oldest = batches[0]
            oldest.content = oldest.block().slice(self._acknowledged).renumbered(0)
        self._closed_frames = self._acknowledged = 0
        self._resize(-self.size)
        return batches

    def use_spool(self, capacity: int | None) -> None:
        """Set the limits for a spool of this capacity. None means that the spool has failed."""
        if capacity is None:
            self.capacity = min(self.limit + self.spill.size, self.capacity)
        else:
            self.capacity, self.limit = capacity, min(self.limit, capacity)
            self._batch_bytes = min(self.limit // _PARTS, MAX_BATCH_BYTES)
        self._resize(0)

    def recover(
        self, session: WriteSession, batches: int, frames: int, size: int, last_id: int
    ) -> None:
        """Add frames that an earlier source left in the spool. Call this before the first flush."""
        self.spill.batches += batches
        self.spill.frames += frames
        self.spill.size += size
        self.spill.sessions[session], self.last_id = batches, last_id

    def note_spooled(self, batch: Batch, size: int | None) -> None:
        """Mark a batch as written to the spool.

        `size` is its size on disk, which from now on also counts as its size in memory. It is None
        if the batch's times may still change.
        """
        batch.spooled = True
        if batch.removed:
            self.obsolete.append(batch.id)
        elif size is not None:
            self._resize(size + BATCH_OVERHEAD - batch.size)
            batch.size = size + BATCH_OVERHEAD

    def ready(self) -> tuple[int, int]:
        """Return the count and the size of the batches of frames in memory that go out next."""
        sizes = [batch.size for batch in self._ready() if not batch.changes]
        return len(sizes), sum(sizes)

    def spill_out(self, keep: int, is_safe: Callable[[Batch], bool]) -> None:
        """Move spooled batches to the spill, which frees their memory.

        Up to `keep` batches that are to be sent next stay in memory. Moving stops at the first
        batch for which `is_safe` is false.
        """
        spill, after, size = self.spill, self.spill.after, 0
        if not spill.batches:
            for count, batch in enumerate(self._ready()):
                if count >= keep or (size := size + batch.size) > self.limit // 4:
                    after = batch.id - 1
                    break
            else:
                return
        batches = [*self.batches]
        place = bisect_left(batches, after + 1, key=_ID)
        leaving = [*takewhile(is_safe, batches[place:])]
        spill.after = after
        for batch in leaving:
            self._move(batch, 1)
        self.batches.clear()
        self.batches += batches[:place] + batches[place + len(leaving) :]

    def spill_in(self, batch: Batch) -> None:
        """Put the oldest batch of the spill back in memory, after it was read from the spool."""
        self.batches.insert(bisect_left(self.batches, batch.id, key=_ID), batch)
        self.spill.after = batch.id
        self._move(batch, -1)

    def forget_spill(self) -> int:
        """Give up the spill, which the spool has lost, and return its number of frames."""
        count, self.spill = self.spill.frames, Spill()
        self._resize(0)
        return count

    def _cut_batch(self) -> None:
        """Close the open batch early, if it has frames. That may happen after each frame."""
        if self.frames:
            self.size += BATCH_OVERHEAD
            self.close_batch()

    def _join_changes(self, batches: list[Batch]) -> None:
        """Replace batches of changes that have no frames between them by one.

        It counts as old, so the spool writes it in the same commit that deletes the others.
        """
        if len(batches) > 1:
            changes, last = dict[str, Channel](), batches[-1]
            for each in batches:
                add_changes(changes, each.changes)
            joined = Batch.of_changes(last.id, last.session, last.first, changes)
            self.batches.insert(self.batches.index(last), joined)
            self._resize(joined.size)
            for each in batches:
                self.discard(each)

    def _note_stamps(self, stamps: Mapping[str, int | None], allow_future: bool) -> None:
        """Note which channels of a new frame have provisional stamps.

        A batch is shifted and rechecked as a whole. So the open batch is closed first, if the frame
        differs from it in which channels are stamped, or in `allow_future`.
        """
        stamped = {name: stamp is not None for name, stamp in stamps.items()}
        if not stamped.items() <= self._stamped.items() or allow_future != self.allow_future:
            changes = any(self._stamped.get(name, yes) != yes for name, yes in stamped.items())
            if changes or allow_future != self.allow_future:
                self.close_batch()
            self._stamped |= stamped
            for name, stamp in stamps.items():
                if stamp is not None:
                    self.session.first_stamps.setdefault(name, stamp)

    def _ready(self) -> Iterator[Batch]:
        """Yield the batches that were never sent, and that come before any spill."""
        spill = self.spill
        before = takewhile(lambda each: not spill.batches or each.id <= spill.after, self.batches)
        return (batch for batch in before if not batch.sent)

    def _move(self, batch: Batch, sign: int) -> None:
        """Count a batch as moved into the spill (`sign` 1), or out of it (-1)."""
        spill, count = self.spill, sign * (batch.end - batch.first)
        spill.batches += sign
        spill.frames += count
        spill.size += sign * batch.size
        spill.sessions[batch.session] = spill.sessions.get(batch.session, 0) + sign
        self._closed_frames -= count
        self._resize(-sign * batch.size)

    def _remove(self, batch: Batch) -> None:
        batch.removed = True
        if batch.spooled:
            self.obsolete.append(batch.id)
        self._closed_frames -= batch.end - batch.first
        self._resize(-batch.size)

    def _resize(self, change: int) -> None:
        """Change the size of the closed batches, and update the thresholds that depend on it."""
        self.size += change
        self._closed_size += change
        self.batch_full_at = self._closed_size + self._batch_bytes
        self.room = min(self.limit, self.capacity - self.spill.size)
