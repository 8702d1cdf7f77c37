"""A source's frames, from `flush` until the server acknowledges them.

- Frames wait in `unsent`, where `on_full="drop"` may take the oldest. They get their numbers when
  they move to `sent`, so a drop leaves no hole in the numbering.
- While frames keep one form of numbers alone, they wait in `repeats`, after all of `unsent`. These
  are bare rows, which cost the sender and the garbage collector nothing each.
- A batch stays in `sent` until its ack, and is sent again on each new connection.
- Everything here happens under `lock`, which the source and its uplink share.
"""

import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import repeat
from time import monotonic

from rbnb.client.rows import ROW_OVERHEAD, Form, Queued
from rbnb.model.channel import Channel
from rbnb.wire.crowd import LARGE_BYTES, RING_PARTS

# Batches shrink while acks are slow, so that a thin link still shows progress every few seconds:
# to `close`, to the lease, and to the pings that queue behind the data.
_MIN_BATCH_BYTES = 16 << 10
_FIRST_BATCH_BYTES = 64 << 10
_MAX_BATCH_BYTES = 2 << 20
_QUICK_ACK_SECONDS = 1.0
_SLOW_ACK_SECONDS = 4.0
_CHANNELS_PER_BATCH = 500
# While a batch waits for its ack, new frames gather into a larger one. Full ones need not wait.
_FULL_IN_FLIGHT = 10


@dataclass(slots=True)
class Batch:
    """One append: either frames or changes to channels."""

    sequence: int
    flushed_before: int  # unlike the sequence number, this counts dropped frames
    count: int = 0
    size: int = 0
    frames: list[Queued] = field(default_factory=list)
    channels: dict[str, Channel] = field(default_factory=dict)
    allow_future: bool = False
    types: Mapping[str, Channel] = field(default_factory=dict)  # to convert its frames to
    shift: int = 0  # for stamps that were made before the server's time was known
    made: float = field(default_factory=monotonic)
    message: bytes | None = None


class Outbox:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.lock = threading.RLock()  # so that a signal handler may close the source
        self.changed = threading.Condition(self.lock)
        self.unsent: deque[Queued] = deque()
        self.repeats: list[bytes] = []
        self.form: Form | None = None  # of those
        self.sent: deque[Batch] = deque()
        self.size = 0  # of all three together
        self.dropped = 0
        self.acks = 0
        self.worth_sending = 0  # at this size, a pause ends
        self.numbered = 0  # the frames that ever moved to `sent`
        self._sent_size = 0
        self._awaited = 0  # someone waits for the frames flushed before this one
        self._batch_bytes = min(_FIRST_BATCH_BYTES, limit // 4)
        self._amendment: tuple[int, Mapping[str, Channel], int] = 0, {}, 0

    @property
    def acknowledged(self) -> int:
        return self.sent[0].sequence if self.sent else self.numbered

    @property
    def waiting(self) -> int:
        return len(self.unsent) + len(self.repeats)

    @property
    def pending(self) -> int:
        return self.waiting + self.numbered - self.acknowledged

    @property
    def flushed(self) -> int:
        return self._taken + self.waiting

    @property
    def settled(self) -> int:
        """How many of the first frames flushed are acknowledged or dropped."""
        return self.sent[0].flushed_before if self.sent else self._taken

    @property
    def _taken(self) -> int:
        return self.numbered + self.dropped

    def add(self, queued: Queued) -> None:
        size, form, row, content = queued
        if content is None and form is self.form:
            self.size += size
            self.repeats.append(row)
        else:
            self._spell_out()
            self.form = form if content is None else None
            self.size += size
            self.unsent.append(queued)

    def drop_oldest(self) -> None:
        """Make the queue fit. What was sent may be stored already, and the newest always stays."""
        self._spell_out()
        while self.size > self.limit and len(self.unsent) > 1:
            self.size -= self.unsent.popleft()[0]
            self.dropped += 1

    def amend(self, types: Mapping[str, Channel], shift: int = 0) -> None:
        """The frames that wait now have guessed types or stamps, and this puts them right."""
        self._spell_out()
        self._amendment = self.flushed, types, shift

    def may_send(self) -> bool:
        if not self.sent:
            return True
        full = self.size - self._sent_size >= self._batch_bytes
        return full and len(self.sent) < _FULL_IN_FLIGHT and self._sent_size < self.limit // 2

    def fit_ring(self, frames: int, nbytes: int) -> None:
        """Let no more gather than a small part of a ring with these limits, or of the queue."""
        most = min(frames * ROW_OVERHEAD, nbytes, self.limit)
        self.worth_sending = min(most // RING_PARTS, LARGE_BYTES)

    @property
    def urgent(self) -> bool:
        return self._taken < self._awaited or self.size >= self.worth_sending

    def hurry(self) -> None:
        self._awaited = self.flushed

    def send_channels(self, unsent: dict[str, Channel]) -> None:
        names = list(unsent)[:_CHANNELS_PER_BATCH]
        channels = {name: unsent.pop(name) for name in names}
        self._send(Batch(self.numbered, self._taken, channels=channels))

    def send_frames(self, *, allow_future: bool) -> None:
        end, types, shift = self._amendment
        # Frames that are amended must not share a block with later ones.
        most = end - self._taken
        if most <= 0:
            most, types, shift = self.waiting, {}, 0
        taken = (
            self._take_repeats(self.form)
            if self.form and not self.unsent
            else self._take_unsent(most)
        )
        self._send(Batch(self.numbered, self._taken, *taken, {}, allow_future, types, shift))

    def acknowledge(self) -> None:
        batch = self.sent.popleft()
        self.size -= batch.size
        self._sent_size -= batch.size
        self.acks += 1
        waited = monotonic() - batch.made
        if waited > _SLOW_ACK_SECONDS:
            self._resize_batches(max(self._batch_bytes // 2, _MIN_BATCH_BYTES))
        elif waited < _QUICK_ACK_SECONDS and 2 * batch.size >= self._batch_bytes:
            self._resize_batches(2 * self._batch_bytes)

    def abandon(self) -> int:
        """Forget every frame that has no ack, and return how many those were."""
        pending, self.numbered = self.pending, self.acknowledged
        self.unsent.clear()
        self.repeats.clear()
        self.sent.clear()
        self.size = self._sent_size = 0
        self._amendment = 0, {}, 0
        return pending

    def _spell_out(self) -> None:
        """Move the repeats to `unsent`.

        A signal handler can raise or flush at any call, so none parts the check from the move.
        """
        while self.repeats and (form := self.form):
            rows = zip(repeat(form.size), repeat(form), self.repeats, repeat(None))
            if form is self.form:
                self.unsent += rows
                del self.repeats[:]

    def _take_repeats(self, form: Form) -> tuple[int, int, list[Queued]]:
        count = min(max(self._batch_bytes // form.size, 1), len(self.repeats))
        rows = b"".join(self.repeats[:count])
        del self.repeats[:count]
        return count, count * form.size, [(count * form.size, form, rows, None)]

    def _take_unsent(self, most: int) -> tuple[int, int, list[Queued]]:
        size = self.size - self._sent_size
        if size <= self._batch_bytes and most == self.waiting:
            self._spell_out()
            frames = list(self.unsent)
            self.unsent.clear()
        else:
            most, frames = min(most, len(self.unsent)), [self.unsent.popleft()]
            size = frames[0][0]
            while len(frames) < most and size + self.unsent[0][0] <= self._batch_bytes:
                frames.append(self.unsent.popleft())
                size += frames[-1][0]
        return len(frames), size, frames

    def _send(self, batch: Batch) -> None:
        self.sent.append(batch)
        self.numbered += batch.count
        self._sent_size += batch.size

    def _resize_batches(self, size: int) -> None:
        self._batch_bytes = min(size, _MAX_BATCH_BYTES, self.limit // 4)
