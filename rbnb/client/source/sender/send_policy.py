"""Decides when a source sends, how much at once, and whether it asks for an ack.

- A frame that finds the connection idle goes at once. While an ack is awaited, frames gather into a
  larger append. A full append need not wait.
- Appends shrink while acks are slow, so that a slow network still shows progress every few seconds.
  Otherwise `close` would give up, and the lease's renewals and the pings, which queue behind the
  data, would be late.
- An ack costs both sides nearly as much as a small append. So while frames come one by one at a
  steady rate, and nobody waits for them, acks are deferred and one serves for several.
- A change to a channel, or another mode for late samples, cuts an append short. The next then
  follows at once, and they share an ack as if they were one. Otherwise a source that does this at
  every frame would send one frame for each round trip.
"""

from rbnb.client.source.queue.outbox import MAX_BATCH_BYTES
from rbnb.client.source.sender.appends import PendingAppend
from rbnb.wire.batching import LARGE_BYTES, RING_PARTS

# The size of a full append starts at `_FIRST_BYTES`. It doubles after a quick ack, and halves after
# a slow one, down to `_MIN_BYTES`.
_MIN_BYTES = 16 << 10
_FIRST_BYTES = 64 << 10
_QUICK_ACK_SECONDS = 1.0
_SLOW_ACK_SECONDS = 4.0
_MAX_IN_FLIGHT = 10  # the most appends that may await their acks at once
_SMALLEST_FRAME = 80  # the bytes that the smallest frame takes in the queue

# Once an ack has been deferred for this long, the next append asks for it. If there is no next
# append, an empty one is sent after twice this time.
DEFER_SECONDS = 0.1
_STEADY_APPENDS = 8  # acks are deferred only after this many appends at a steady rate


class SendPolicy:
    """The flow control of one source. It does no I/O."""

    def __init__(self, limit: int) -> None:
        """`limit` is the most bytes that the source's queue holds."""
        self._limit = limit
        self.append_bytes = min(_FIRST_BYTES, limit // 4)  # the size of a full append
        self.worth_sending = 0  # frames stop gathering at this size, even during a pause
        self._round_trip = _SLOW_ACK_SECONDS
        self.reset()

    def reset(self) -> None:
        """Forget the appends in flight, for a new connection."""
        self.awaited = 0  # appends whose ack is on its way
        self.in_flight = 0  # bytes
        self.deferred_since: float | None = None  # when the oldest append with a deferred ack went
        self.last_sent = 0.0
        self._unfinished = 0  # the bytes of the last appends, if these were cut short
        self._steady = 0  # rises while appends find the connection idle

    def fit_ring(self, frames: int, nbytes: int) -> None:
        """Limit the gathering of frames to a small part of the ring, and of the queue."""
        most = min(frames * _SMALLEST_FRAME, nbytes, self._limit)
        self.worth_sending = min(most // RING_PARTS, LARGE_BYTES)

    @property
    def needed(self) -> int | None:
        """The bytes that must be waiting for an append to go now, or None if none may go."""
        if not self.awaited or self._unfinished:
            return 0
        has_room = self.awaited < _MAX_IN_FLIGHT and self.in_flight < self._limit // 2
        return self.append_bytes if has_room else None

    def send(self, append: PendingAppend, now: float, *, urgent: bool) -> bool:
        """Record that an append is sent, and return whether its ack is to be deferred."""
        is_steady = self._round_trip < now - self.last_sent < DEFER_SECONDS and not self.awaited
        if urgent:
            self._steady = 0
        elif is_steady:
            self._steady = min(self._steady + 1, 2 * _STEADY_APPENDS)
        else:
            self._steady = max(self._steady - 2, 0)
        self.last_sent = now
        self.in_flight += append.size
        small = append.ranges and self.in_flight < self.worth_sending
        since = now if self.deferred_since is None else self.deferred_since
        total = self._unfinished + append.size
        self._unfinished = total if append.is_cut_short and total < self.append_bytes else 0
        may_wait = is_steady and small and self._steady > _STEADY_APPENDS
        if self._unfinished or (may_wait and now - since < DEFER_SECONDS):
            self.deferred_since = since
            return True
        self.deferred_since = None
        self.awaited += 1
        return False

    def acknowledge(self, size: int, last_size: int, waited: float) -> None:
        """Record an ack for `size` bytes, and adapt the size of appends to its delay.

        `last_size` is the size of the last append that it covers, which was sent `waited` seconds
        ago.
        """
        self.awaited -= 1
        self.in_flight -= size
        self._round_trip = min(waited, 2 * self._round_trip)
        if waited > _SLOW_ACK_SECONDS:
            self._resize(max(self.append_bytes // 2, _MIN_BYTES))
        elif waited < _QUICK_ACK_SECONDS and 2 * last_size >= self.append_bytes:
            self._resize(2 * self.append_bytes)

    def _resize(self, size: int) -> None:
        self.append_bytes = min(size, MAX_BATCH_BYTES, self._limit // 4)
