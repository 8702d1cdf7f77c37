"""A stream's replies as parcels, and the place in each ring that they have reached."""

from collections import defaultdict
from collections.abc import Mapping

from rbnb.client.stream.delivery import Parcel
from rbnb.client.stream.position import Place, Places
from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import BlockDecoder
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes


class Unpacker:
    def __init__(self, request: pb.SubscribeRequest | pb.MonitorStart, after: Places) -> None:
        self.start: Places | None = None  # known from the first reply on
        self.truncated: list[str] = []
        self.fetched = dict(after)
        self._request = request
        self._decoders = defaultdict[str, BlockDecoder](BlockDecoder)
        self._channels: dict[str, Mapping[str, Channel]] = {}

    def parcels(self, reply: pb.StreamReply, bulk: SampleBytes, sent: float = 0.0) -> list[Parcel]:
        """`sent` is when a monitor's reply left the server, on the monotonic clock."""
        if self.start is None:
            self._started(reply)
        return [self._parcel(delivery, bulk, sent) for delivery in reply.deliveries]

    def _started(self, reply: pb.StreamReply) -> None:
        request = self._request
        timed = isinstance(request, pb.SubscribeRequest) and request.HasField("time")
        for cursor in reply.started.cursors:
            place = Place(cursor.ring_id, cursor.next_frame, request.time if timed else None)  # type: ignore[union-attr]
            self.fetched.setdefault(cursor.source, place)
        self.start, self.truncated = dict(self.fetched), list(reply.truncated)

    def _parcel(self, delivery: pb.Delivery, bulk: SampleBytes, sent: float) -> Parcel:
        source, end = delivery.source, delivery.next_frame
        if delivery.channels:
            # A new dict, since the frames that were received before keep the old metadata.
            changed = {each.name: decode_channel(each) for each in delivery.channels}
            self._channels[source] = {**self._channels.get(source, {}), **changed}
        if delivery.HasField("block"):
            block = self._decoders[source](delivery.block, delivery.first_frame, bulk)
        else:
            block = Block(end, 0, ())
        not_before = self.fetched[source].not_before if source in self.fetched else None
        if not_before is not None:
            block = block.slice(block.first_frame_from(not_before))
            not_before = None if block.count else not_before
        if delivery.ring_id:
            self.fetched[source] = Place(delivery.ring_id, end, not_before)
        else:
            self.fetched.pop(source, None)
            self._decoders.pop(source, None)
            self._channels.pop(source, None)
        lost = None if delivery.ring_changed else delivery.lost
        parcel = Parcel(source, delivery.ring_id, block, self._channels.get(source, {}), lost)
        parcel.not_before, parcel.damage = not_before, delivery.damage
        if isinstance(self._request, pb.MonitorStart):
            parcel.stale_at = sent + (self._request.max_lag - delivery.waited) / SECOND
        return parcel
