"""When a source sends, how much at once, and whether it asks for an ack. There is no I/O here.

- A frame that finds the link idle goes at once. While an ack is awaited, frames gather into a
  larger append. Full appends need not wait.
- Appends shrink while acks are slow, so that a thin link still shows progress every few seconds: to
  `close`, to the lease, and to the pings that queue behind the data.
- An ack costs both sides nearly as much as a small append. So while frames come one by one at a
  steady pace, and nobody waits for them, one ack serves for several.
"""

from rbnb.client.source.queue.outbox import MAX_BATCH_BYTES
from rbnb.client.source.sender.appends import PendingAppend
from rbnb.wire.batching import LARGE_BYTES, RING_PARTS

_MIN_BYTES = 16 << 10
_FIRST_BYTES = 64 << 10
_QUICK_ACK_SECONDS = 1.0
_SLOW_ACK_SECONDS = 4.0
_FULL_IN_FLIGHT = 10
_SMALLEST_FRAME = 80  # in the queue

# An ack is asked for after this long, with the next append or else after twice as long by itself.
DEFER_SECONDS = 0.1
_STEADY_APPENDS = 8


class SendPolicy:
    def __init__(self, limit: int) -> None:
        """`limit` is the queue's."""
        self._limit = limit
        self.append_bytes = min(_FIRST_BYTES, limit // 4)
        self.worth_sending = 0  # at this size, a pause ends
        self._round_trip = _SLOW_ACK_SECONDS
        self.reset()

    def reset(self) -> None:
        """For a new connection."""
        self.awaited = 0  # appends whose ack is on its way
        self.in_flight = 0  # bytes
        self.deferred_since: float | None = None  # the first append that no ack is asked for
        self.last_sent = 0.0
        self._steady = 0  # how many appends in a row found the link idle

    def fit_ring(self, frames: int, nbytes: int) -> None:
        """Let no more gather than a small part of a ring with these limits, or of the queue."""
        most = min(frames * _SMALLEST_FRAME, nbytes, self._limit)
        self.worth_sending = min(most // RING_PARTS, LARGE_BYTES)

    @property
    def needed(self) -> int | None:
        """How many bytes must wait for an append to go now. None if none may."""
        if not self.awaited:
            return 0
        has_room = self.awaited < _FULL_IN_FLIGHT and self.in_flight < self._limit // 2
        return self.append_bytes if has_room else None

    def send(self, append: PendingAppend, now: float, *, urgent: bool) -> bool:
        """Note an append. Returns whether its ack is to be deferred."""
        is_steady = self._round_trip < now - self.last_sent < DEFER_SECONDS and not self.awaited
        if urgent:
            self._steady = 0
        elif is_steady:
            self._steady = min(self._steady + 1, 2 * _STEADY_APPENDS)
        else:
            self._steady = max(self._steady - 2, 0)
        self.last_sent = now
        self.in_flight += append.size
        small = append.spans and self.in_flight < self.worth_sending
        since = now if self.deferred_since is None else self.deferred_since
        if is_steady and small and self._steady > _STEADY_APPENDS and now - since < DEFER_SECONDS:
            self.deferred_since = since
            return True
        self.deferred_since = None
        self.awaited += 1
        return False

    def acknowledge(self, size: int, last_size: int, waited: float) -> None:
        """An ack for `size` bytes came `waited` after the last append that it covers."""
        self.awaited -= 1
        self.in_flight -= size
        self._round_trip = min(waited, 2 * self._round_trip)
        if waited > _SLOW_ACK_SECONDS:
            self._resize(max(self.append_bytes // 2, _MIN_BYTES))
        elif waited < _QUICK_ACK_SECONDS and 2 * last_size >= self.append_bytes:
            self._resize(2 * self.append_bytes)

    def _resize(self, size: int) -> None:
        self.append_bytes = min(size, MAX_BATCH_BYTES, self._limit // 4)
