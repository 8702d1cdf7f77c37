"""Holds the frames that a stream has fetched ahead, and the position that its reader has reached.

An inbox has no lock and no thread of its own: the stream's fetcher guards it.
"""

from collections import deque
from collections.abc import Iterator
from time import monotonic

import numpy as np

from rbnb.client import log
from rbnb.client.channel_map import ChannelMap, flagged, received
from rbnb.client.stream.delivery import Delivery, SortedFrames
from rbnb.client.stream.position import Position, RingPosition
from rbnb.model.block import Block, merge
from rbnb.model.errors import Damaged, Overrun

# A stream stops fetching while its inbox holds this many bytes. Further frames wait in the ring.
AHEAD_BYTES = 8 << 20


class Inbox:
    """The inbox of a subscription, which gives the reader every frame.

    Frames that the ring has lost raise `Overrun` or `Damaged` if `raise_overrun` is true. Otherwise
    they are counted in the `skipped` of the source's next frame.
    """

    expires = False  # whether waiting frames go stale

    def __init__(self, *, raise_overrun: bool) -> None:
        self._raise_overrun = raise_overrun
        self._deliveries: deque[Delivery] = deque()
        self._nbytes = 0
        # For each source, the number of frames that were lost since the last one that was read.
        self._unreported: dict[str, int | None] = {}
        self._consumed: Position = {}  # the position after the finished deliveries
        self.skipped = 0  # the total of frames that were lost or skipped
        # The fast path: the first delivery's next frames, which a reader can take directly. Its
        # last frame is left out, since taking that one must also remove the delivery.
        self.ready: Iterator[ChannelMap] = iter(())

    @property
    def position(self) -> Position:
        """The position just after the last frame that was read."""
        position = dict(self._consumed)
        if self._deliveries and (head := self._deliveries[0]).consumed:
            frame = head.block.first + head.frames[head.consumed - 1] + 1
            position[head.source] = RingPosition(head.ring_id, frame)
        return position

    @property
    def backlog(self) -> Position:
        """The first unread frame of each ring that has frames waiting here."""
        firsts = {each.source: each for each in reversed(self._deliveries) if each.frames}
        return {
            source: RingPosition(each.ring_id, each.block.first + each.frames[each.consumed])
            for source, each in firsts.items()
        }

    @property
    def drained_enough(self) -> bool:
        """Whether so much was read that it is worth waking the fetcher."""
        return self._nbytes < AHEAD_BYTES // 2

    def begin(self, position: Position) -> None:
        self._consumed = dict(position)

    def has_room(self) -> bool:
        return self._nbytes < AHEAD_BYTES

    def put(self, delivery: Delivery) -> None:
        """Add a delivery at the end of the inbox."""
        if delivery.damage and not self._raise_overrun:
            log.warning("%s; the stream skips them", delivery.damage)
        # A rename's two deliveries take effect together, after all that came before them.
        must_wait = (delivery.former_name or not delivery.ring_id) and self._deliveries
        if not delivery.frames and delivery.lost == 0 and not must_wait:
            # This delivery only moves the position past frames with no matching channel. Avoid
            # queueing it, or such deliveries would fill the inbox of a slow reader.
            earlier = reversed(self._deliveries)
            last = next((each for each in earlier if each.source == delivery.source), None)
            if last is None:
                self._move_past(delivery)
                return
            if last.ring_id == delivery.ring_id:
                last.end, last.corrected = delivery.end, last.corrected or delivery.corrected
                return
        self._deliveries.append(delivery)
        self._nbytes += delivery.nbytes

    def frame(self) -> ChannelMap | None:
        """Take the next frame, or return None if there is none."""
        if (frame := next(self.ready, None)) is not None:
            return frame
        delivery = self._head()
        if delivery is None:
            return None
        frame = next(delivery.maps(delivery.consumed + 1))
        frame.skipped = self._unreported.pop(delivery.source, 0)
        if delivery.consumed == len(delivery.frames):
            self._finish_head()
        elif not self.expires:
            self.ready = delivery.maps(len(delivery.frames) - 1)
        return frame

    def batch(self) -> ChannelMap | None:
        """Take all frames that have arrived from one source as one map.

        It ends early at a loss, at a change of the channels, and where a backfill starts or ends.
        """
        head, self.ready = self._head(), iter(())
        if head is None:
            return None
        skipped = self._unreported.pop(head.source, 0)
        waiting, others, is_backfill = self._deliveries, list[Delivery](), head.is_backfill
        blocks = [head.take_alike()]
        if head.consumed == len(head.frames):
            self._finish_head()
            while waiting:
                if (delivery := waiting[0]).source != head.source:
                    others.append(waiting.popleft())
                    continue
                differs = delivery.frames and (
                    delivery.turns or delivery.is_backfill != is_backfill
                )
                if differs or not self._can_join(head, delivery):
                    break
                blocks += [delivery.rest] if delivery.frames else []
                self._finish_head()
        waiting.extendleft(reversed(others))
        whole = head.with_block(block := merge(blocks))
        numbers = range(block.first, block.first + whole.frames[-1] + 1)
        frames = SortedFrames(whole, own=len(blocks) > 1)  # merging has copied
        batch = received(frames, head.source, numbers, skipped)
        if block.flags is None:
            return batch
        return flagged(batch, int(np.bitwise_or.reduce(block.flags[np.array(whole.frames)])))

    def _can_join(self, head: Delivery, delivery: Delivery) -> bool:
        """Return whether a later delivery of a source can go in one batch with `head`.

        After channels were described anew, a name may stand for another channel, of another type.
        """
        is_alike = delivery.ring_id == head.ring_id and delivery.channels is head.channels
        return is_alike and delivery.lost == 0

    def _head(self) -> Delivery | None:
        """Return the first delivery that has an unread frame, after reporting losses before it."""
        while self._deliveries:
            delivery = self._deliveries[0]
            if delivery.lost != 0:
                self._report(delivery)
            if delivery.frames:
                return delivery
            self._finish_head()
        return None

    def _report(self, delivery: Delivery) -> None:
        """Raise for the frames that were lost before a delivery, or count them as skipped."""
        source, lost = delivery.source, delivery.lost
        delivery.lost = 0
        self.skipped += lost or 0
        if not self._raise_overrun:
            before = self._unreported.get(source, 0)
            self._unreported[source] = None if lost is None or before is None else before + lost
            return
        self._move(delivery, delivery.block.first)
        if delivery.damage:
            raise Damaged(f"{delivery.damage}; the stream can go on after them")
        what = "was replaced; an unknown number of" if lost is None else f"overtook it; {lost:,}"
        raise Overrun(f"a subscriber's ring {source!r} {what} frames were lost", lost, source)

    def _finish_head(self) -> None:
        delivery = self._deliveries.popleft()
        self._nbytes -= delivery.nbytes
        self._move_past(delivery)

    def _move_past(self, delivery: Delivery) -> None:
        """Move the position past a delivery that is finished."""
        # The position stays before a loss until the caller has been told of it.
        if (former := delivery.former_name) and former in self._unreported:
            self._unreported[delivery.source] = self._unreported.pop(former)
            if former in self._consumed:
                self._consumed[delivery.source] = self._consumed.pop(former)
        if delivery.source not in self._unreported:
            self._move(delivery, delivery.end)

    def _move(self, delivery: Delivery, frame: int) -> None:
        if delivery.ring_id:
            place = RingPosition(delivery.ring_id, frame, delivery.not_before)
            self._consumed[delivery.source] = place
        else:
            self._consumed.pop(delivery.source, None)


class FreshInbox(Inbox):
    """The inbox of a monitor, which skips the frames that have gone stale.

    A stale frame is kept only for the channels whose newest samples it holds. The fetcher goes on
    while the reader is busy, so the newest frame here is at most a round trip behind the server's.
    """

    expires = True

    def __init__(self) -> None:
        super().__init__(raise_overrun=False)
        # By source and ring id: the number of each channel's newest frame.
        self._newest: dict[tuple[str, str], dict[str, int]] = {}
        # The size of the stale frames that are kept. They do not count towards the limit.
        self._kept_bytes = 0

    def has_room(self) -> bool:
        if self._nbytes - self._kept_bytes >= AHEAD_BYTES:
            self._prune()
        return self._nbytes - self._kept_bytes < AHEAD_BYTES

    def put(self, delivery: Delivery) -> None:
        if not self._deliveries:  # `_newest` concerns only waiting frames, and must not grow
            self._newest.clear()
        newest = self._newest.setdefault((delivery.source, delivery.ring_id), {})
        for track in delivery.block.tracks:
            last = delivery.block.first + int(track.layout.frames[-1])
            newest.update(dict.fromkeys(track.names, last))
        delivery.lost = delivery.lost or 0  # a monitor's count is always a number
        super().put(delivery)

    def _can_join(self, head: Delivery, delivery: Delivery) -> bool:
        return super()._can_join(head, delivery) and delivery.stale_at >= monotonic()

    def _head(self) -> Delivery | None:
        """Return the first delivery that has an unread frame, after skipping stale frames."""
        now = monotonic()
        while (delivery := super()._head()) and delivery.stale_at < now:
            kept = self._keep_newest(self._deliveries.popleft())
            self._deliveries.extendleft(reversed(kept))
            self._nbytes += sum(each.nbytes for each in kept) - delivery.nbytes
            if kept[0].frames:
                return super()._head()
        return delivery

    def _prune(self) -> None:
        """Make room by dropping stale frames from the whole inbox."""
        now, deliveries = monotonic(), deque[Delivery]()
        skipped: dict[str, Delivery] = {}  # for each source, an empty delivery with a count
        for whole in self._deliveries:
            for delivery in self._keep_newest(whole) if whole.stale_at < now else [whole]:
                if before := skipped.pop(delivery.source, None):
                    delivery.lost = (delivery.lost or 0) + (before.lost or 0)
                if delivery.frames:
                    deliveries.append(delivery)
                else:
                    skipped[delivery.source] = delivery
        deliveries.extend(skipped.values())
        self._deliveries = deliveries
        self._nbytes = sum(each.nbytes for each in deliveries)
        self._kept_bytes = sum(each.nbytes for each in deliveries if each.stale_at < now)

    def _keep_newest(self, delivery: Delivery) -> list[Delivery]:
        """Reduce a stale delivery to the frames that hold a channel's newest samples.

        Returns a delivery for each such frame, and then an empty one. The `lost` of each counts the
        frames that were skipped before it.
        """
        block, newest = delivery.rest, self._newest[delivery.source, delivery.ring_id]
        names_by_frame: dict[int, set[str]] = {}
        for name in block.places:
            if newest[name] < block.end:
                names_by_frame.setdefault(newest[name], set()).add(name)
        kept, lost, place = [], delivery.lost or 0, delivery.consumed
        for frame in sorted(names_by_frame):
            reached = delivery.frames.index(frame - delivery.block.first)
            only = block.slice(frame, frame + 1).select(names_by_frame[frame])
            kept.append(delivery.with_block(only, lost + reached - place))
            lost, place = 0, reached + 1
        lost += len(delivery.frames) - place
        return [*kept, delivery.with_block(Block(delivery.end, 0, ()), lost)]
