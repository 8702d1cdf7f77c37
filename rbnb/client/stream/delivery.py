"""Decodes a stream's replies into deliveries, and presents their frames as lazy mappings.

A frame's `Series` are made only when they are read, so the channels that a user ignores cost
nothing.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.client.channel_map import ChannelMap, flagged, received
from rbnb.client.stream.position import Position, RingPosition
from rbnb.model.block import BACKFILL, Block, Track
from rbnb.model.channel import Channel
from rbnb.model.column import Column, Numbers
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.series import Series
from rbnb.model.times import SECOND, Int64s
from rbnb.model.timing import Timing
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import BlockDecoder
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes

# Python's own memory for one delivery, in bytes. Counting it limits small deliveries too.
_OVERHEAD = 2048

LiveRequest: TypeAlias = pb.SubscribeRequest | pb.MonitorStart


# What is needed to read one channel of a block: its track, its column, its row in the column, its
# `Channel`, its array (None for text and blobs), and its samples per frame (0 if that varies).
_ChannelEntry: TypeAlias = tuple[Track, Column, int, Channel, NDArray[Any] | None, int]


class _ChannelLookup(dict[str, _ChannelEntry]):
    """The entries of a block's channels, by full name. Each is made on its first use."""

    def __init__(self, source: str, block: Block, channels: Mapping[str, Channel]) -> None:
        self._parts = source, block, channels

    def __missing__(self, full_name: object) -> _ChannelEntry:
        source, block, channels = self._parts
        given, _, name = full_name.partition("/") if isinstance(full_name, str) else ("", "", "")
        if given != source:
            raise KeyError(full_name)
        track, column, row = block.places[name]
        frames, bounds = track.layout
        each = bounds.step if isinstance(bounds, range) and len(frames) == block.count else 0
        numbers = column.array[row] if isinstance(column, Numbers) else None
        self[f"{source}/{name}"] = entry = track, column, row, channels[name], numbers, each
        return entry


class Delivery:
    """Consecutive frames of one source, as one reply brought them, and how many were read.

    `lost` is the number of frames that were lost just before them, or None if that is unknown.
    """

    def __init__(
        self,
        source: str,
        ring_id: str,
        block: Block,
        channels: Mapping[str, Channel],
        lost: int | None,
        stale_at: float = 0.0,
    ) -> None:
        self.source = source
        self.ring_id = ring_id
        self.block = block
        self.channels = channels
        self.lost = lost
        self.stale_at = stale_at  # when a monitor's frames go stale, on the monotonic clock
        self.damage = ""  # the server's message, if the lost frames failed their checksum
        self.corrected = False  # the ring has had a correction since the delivery before
        self.former_name = ""  # the ring's name before, if it was renamed just now
        self.not_before: int | None = None  # see `RingPosition`
        self.end = block.end  # beyond the block, if frames with no matching channel follow
        self.nbytes = block.nbytes + _OVERHEAD
        # The frames that hold a matching channel, and how many of them the reader has consumed.
        self.frames = block.filled_frames()
        self.consumed = 0
        self.entries: dict[str, _ChannelEntry] = _ChannelLookup(source, block, channels)

    def maps(self, stop: int) -> Iterator[ChannelMap]:
        """Yield the next frames as channel maps, until `consumed` reaches `stop`."""
        source, frames, first = self.source, self.frames, self.block.first
        places = range(self.consumed, stop)
        contents = self._lone_channel(places) or (
            Frames(self, frames[place], frames[place] + 1) for place in places
        )
        flags = self.block.flags
        for place, content in zip(places, contents, strict=True):
            number = first + frames[place]
            frame = received(content, source, range(number, number + 1), 0)
            self.consumed = place + 1
            yield frame if flags is None else flagged(frame, flags.item(frames[place]))

    @property
    def turns(self) -> Sequence[int]:
        """The places in `frames` where backfill follows other frames, or the other way round."""
        return () if self.block.flags is None else self._turns

    @cached_property
    def _turns(self) -> list[int]:
        is_backfill = self.block.flagged(BACKFILL)[np.array(self.frames, np.intp)]
        return (np.flatnonzero(np.diff(is_backfill)) + 1).tolist()

    @property
    def is_backfill(self) -> bool:
        """Whether the next frame is one of a backfill."""
        flags = self.block.flags
        return flags is not None and bool(flags[self.frames[self.consumed]] & BACKFILL)

    def take_alike(self) -> Block:
        """Consume and return the next frames, as long as all or none of them are backfill."""
        block, turns = self.rest, self.turns
        if (at := bisect_right(turns, self.consumed)) == len(turns):
            self.consumed = len(self.frames)
            return block
        self.consumed = turns[at]
        return block.slice(block.first, self.block.first + self.frames[self.consumed])

    def _lone_channel(self, places: range) -> Iterator[Mapping[str, Series]] | None:
        """Return a plain dict for each of these frames, if the block has only one channel.

        This applies if the channel has the same number of samples in every frame, and otherwise
        returns None. A frame's only channel is sure to be read, so a lazy mapping would only cost
        more.
        """
        if len(self.block.places) != 1:
            return None
        name = f"{self.source}/{next(iter(self.block.places))}"
        track, column, row, channel, numbers, each = self.entries[name]
        if not each:
            return None
        starts = range(places.start * each, places.stop * each, each)
        values: Iterator[Any]
        if numbers is None:
            values = (column.values(row, start, start + each) for start in starts)
        else:
            split = numbers[starts.start : starts.stop].reshape(-1, each, *numbers.shape[1:])
            values = map(np.ndarray.copy, split)
        return (
            {name: Series(name, channel, track.timing, own, False, (start, start + each))}
            for start, own in zip(starts, values, strict=True)
        )

    def with_block(self, block: Block, lost: int | None = 0) -> "Delivery":
        return Delivery(self.source, self.ring_id, block, self.channels, lost, self.stale_at)

    @property
    def rest(self) -> Block:
        """The block from the first frame that has not been consumed."""
        if self.consumed == len(self.frames):
            return Block(self.block.end, 0, ())
        return self.block.slice(self.block.first + self.frames[self.consumed])


class Frames(Mapping[str, Series]):
    """A lazy mapping of the frames `start` up to `stop` of a delivery's block, counted from 0.

    If `own` is true, nothing else uses the block, so its arrays can go to the user without a copy.
    """

    __slots__ = ("_delivery", "_made", "_own", "_start", "_stop")

    def __init__(self, delivery: Delivery, start: int, stop: int, own: bool = False) -> None:
        self._own = own
        self._delivery = delivery
        self._start = start
        self._stop = stop
        self._made: dict[str, Series] = {}

    def __getitem__(self, name: str) -> Series:
        if name in self._made:
            return self._made[name]
        track, column, row, channel, numbers, each = self._delivery.entries[name]
        cut = (self._start * each, self._stop * each) if each else self._samples(track)
        start, stop = cut
        if start == stop:
            raise KeyError(name)
        if numbers is None:
            values = column.values(row, start, stop)
        else:
            alone = self._own and len(column.names) == 1  # a view would keep other channels alive
            values = numbers if alone else numbers[start:stop].copy()
        series = self._made[name] = Series(name, channel, track.timing, values, False, cut)
        return series

    def __contains__(self, name: object) -> bool:
        try:
            return self._holds(self._delivery.entries[name][0])  # type: ignore[index]
        except KeyError:
            return False

    def __iter__(self) -> Iterator[str]:
        for track in filter(self._holds, self._delivery.block.tracks):
            for name in track.names:
                yield f"{self._delivery.source}/{name}"

    def __len__(self) -> int:
        return sum(len(track.names) for track in filter(self._holds, self._delivery.block.tracks))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Series]]]:
        return dict, (dict(self),)  # pickle only its own samples, not the whole delivery

    def _holds(self, track: Track) -> bool:
        start, stop = self._samples(track)
        return start < stop

    def _samples(self, track: Track) -> tuple[int, int]:
        """Return the start and the stop index of a track's samples in these frames."""
        layout, start, stop = track.layout, self._start, self._stop
        if len(layout.frames) < self._delivery.block.count:
            start, stop = layout.place_of(start), layout.place_of(stop)
        return int(layout.bounds[start]), int(layout.bounds[stop])


class SortedFrames(Frames):
    """All frames of a delivery's block, with each channel's samples in order of time."""

    __slots__ = ("_orders",)

    def __init__(self, delivery: Delivery, own: bool) -> None:
        super().__init__(delivery, 0, delivery.block.count, own)
        # For each timing that goes back: the order of its samples, and their sorted times.
        self._orders: dict[Timing, tuple[Int64s, Timing]] = {}

    def __getitem__(self, name: str) -> Series:
        track, column, row, channel, numbers, _ = self._delivery.entries[name]
        if name in self._made or track.timing.is_sorted:
            return super().__getitem__(name)
        order, timing = self._order(track.timing)
        values = column.values(row, 0, len(column)) if numbers is None else numbers
        series = self._made[name] = Series(name, channel, timing, values[order])
        return series

    def layout(self, name: str) -> FrameLayout:
        """Return the frames of a channel's sorted samples. A frame may be listed more than once."""
        track = self._delivery.entries[name][0]
        if track.timing.is_sorted:
            return track.layout
        return FrameLayout.of_samples(track.layout.sample_frames()[self._order(track.timing)[0]])

    def _order(self, timing: Timing) -> tuple[Int64s, Timing]:
        if timing not in self._orders:
            order = timing.to_array().argsort(kind="stable").astype(np.int64, copy=False)
            self._orders[timing] = order, timing.take(order)
        return self._orders[timing]


class ReplyDecoder:
    """Decodes the replies of one stream. `fetched` is the position after the last of them.

    It lasts across connections, and remembers the channels of each source.
    """

    def __init__(self, request: LiveRequest, after: Position) -> None:
        self.start: Position | None = None  # known from the first reply on
        self.truncated: list[str] = []
        self.fetched = dict(after)
        self._request = request
        self._decoders = defaultdict[str, BlockDecoder](BlockDecoder)
        self._channels: dict[str, Mapping[str, Channel]] = {}
        # The names and positions of the rings that this reply has called gone, by their ids.
        self._gone: dict[str, tuple[str, RingPosition]] = {}

    def decode(
        self, reply: pb.StreamReply, samples: SampleBytes, sent: float = 0.0
    ) -> list[Delivery]:
        """Return a reply's deliveries.

        `sent` is when a monitor's reply left the server, on the monotonic clock.
        """
        if self.start is None:
            self._started(reply)
        if self._gone:
            self._gone.clear()
        return [self._decode_one(each, samples, sent) for each in reply.deliveries]

    def _started(self, reply: pb.StreamReply) -> None:
        """Take the starting position from the first reply."""
        request = self._request
        not_before = None
        if isinstance(request, pb.SubscribeRequest) and request.HasField("time"):
            not_before = request.time
        for cursor in reply.started.cursors:
            place = RingPosition(cursor.ring_id, cursor.next_frame, not_before)
            self.fetched.setdefault(cursor.source, place)
        self.start, self.truncated = dict(self.fetched), list(reply.truncated)

    def _decode_one(self, message: pb.Delivery, samples: SampleBytes, sent: float) -> Delivery:
        """Decode one delivery, and move its source's position in `fetched` past it."""
        source, end = message.source, message.next_frame
        if message.channels:
            # A new dict, since the frames that were received before keep the old metadata.
            changed = {each.name: decode_channel(each) for each in message.channels}
            self._channels[source] = {**self._channels.get(source, {}), **changed}
        if message.HasField("block"):
            block = self._decoders[source](message.block, message.first_frame, samples)
        else:
            block = Block(end, 0, ())
        former_name, place = "", self.fetched.get(source)
        if self._gone and message.ring_id in self._gone:  # it goes on under another name
            former_name, place = self._gone.pop(message.ring_id)
        not_before = place.not_before if place else None
        if not_before is not None:
            block = block.slice(block.first_frame_from(not_before))
            not_before = None if block.count else not_before
        # An empty ring id means that the ring is gone.
        if message.ring_id:
            self.fetched[source] = RingPosition(message.ring_id, end, not_before)
        else:
            if place:
                self._gone[self.fetched.pop(source).ring_id] = source, place
            self._decoders.pop(source, None)
            self._channels.pop(source, None)
        lost = None if message.ring_changed else message.lost
        delivery = Delivery(source, message.ring_id, block, self._channels.get(source, {}), lost)
        delivery.not_before, delivery.damage = not_before, message.damage
        delivery.corrected, delivery.former_name = message.corrected, former_name
        if isinstance(self._request, pb.MonitorStart):
            delivery.stale_at = sent + (self._request.max_lag - message.waited) / SECOND
        return delivery
