"""What the server says of its sources and channels."""

from rbnb.model.patterns import Selection
from rbnb.model.times import MIN_TIME
from rbnb.model.timing import Run
from rbnb.store.query import select_channels
from rbnb.store.store import Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_channel, encode_limits


def describe_source(snapshot: Snapshot, name: str) -> pb.SourceInfo:
    view = snapshot.view(name)
    ring = view.ring
    channels = [each for each in map(view.channel, ring.catalog.channels) if each.holds_samples]
    oldest = (channel.first_from(MIN_TIME) for channel in channels)
    return pb.SourceInfo(
        name=name,
        ring_id=ring.id,
        limits=encode_limits(ring.limits),
        first_frame=ring.first,
        next_frame=ring.end,
        sample_bytes=ring.sample_bytes,
        channel_count=len(ring.catalog.channels),
        oldest=min((time for time in oldest if time is not None), default=None),
        newest=max((each.extent.last_time for each in channels if each.extent), default=None),
    )


def describe_sources(snapshot: Snapshot, selection: Selection) -> list[pb.SourceInfo]:
    names = sorted(filter(selection.reaches, snapshot.rings))
    return [describe_source(snapshot, name) for name in names]


def describe_channels(snapshot: Snapshot, selection: Selection) -> list[pb.ChannelInfo]:
    infos = []
    for name, view in sorted(select_channels(snapshot, selection).items()):
        info = pb.ChannelInfo(channel=encode_channel(name, view.channel), sample_count=view.samples)
        if newest := view.sample_until():
            timing = newest[0].timing
            info.oldest, info.newest = view.first_from(MIN_TIME) or 0, timing.last
            if isinstance(last := timing.segments[-1], Run):
                info.rate = float(last.rate)
        infos.append(info)
    return infos
