"""What the server says of its sources and channels, a little at a time.

Damage does not hide a ring: its times then come from the index, or are left out.
"""

from collections.abc import Sequence
from functools import partial

from rbnb.model.errors import Damaged
from rbnb.model.patterns import Selection
from rbnb.model.times import MIN_TIME
from rbnb.model.timing import Run
from rbnb.server.bus.board import Board
from rbnb.server.bus.plan import Plan
from rbnb.server.bus.probing import computed_channels
from rbnb.server.call import Call
from rbnb.server.following import followers_of
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.origins import mark_of
from rbnb.server.routing.router import Router
from rbnb.store.damage import DamagedFrames
from rbnb.store.store import Snapshot
from rbnb.store.view import ChannelView
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_channel, encode_limits

_CHANNELS_PER_STEP = 100


class Listings:
    def __init__(self, hub: Hub, leases: Leases, board: Board, router: Router) -> None:
        self._router = router
        self._hub = hub
        self._board = board
        self._leases = leases

    async def sources(self, call: Call, request: object, selection: Selection) -> None:
        names = sorted(filter(selection.reaches, self._hub.rings))
        elsewhere = await self._router.sinks_elsewhere(names)
        for name in names:
            if info := await self.source(name):
                info.sink_count += elsewhere.get(name, 0)
                await call.send(info)

    async def source(self, name: str) -> pb.SourceInfo | None:
        """None if it has been deleted."""
        ring = self._hub.rings.get(name)
        width = len(ring.catalog.channels) if ring else 0
        if info := await self._hub.read(partial(_describe_source, name), width):
            info.writer = self._leases.peer(name) or ""
            info.lineage.extend([*(mark_of(ring) or pb.Mark()).lineage, self._hub.store.id])
            info.sink_count = len(followers_of(self._hub, name))
        return info

    async def channels(self, call: Call, request: object, selection: Selection) -> None:
        """In the order of their full names."""
        hub, plan, computed = (
            self._hub,
            Plan(self._board, self._hub, selection),
            list[pb.ChannelInfo](),
        )
        if plan.computes:
            computed = await computed_channels(self._board, call, plan, _describe_channel)
        for source in sorted(filter(selection.reaches, hub.rings), key=lambda name: f"{name}/"):
            while computed and computed[0].channel.name < f"{source}/":
                await call.send(computed.pop(0))
            channels = hub.rings[source].catalog.channels if source in hub.rings else {}
            names = sorted(await hub.matching(selection, source, channels))
            for start in range(0, len(names), _CHANNELS_PER_STEP):
                some = names[start : start + _CHANNELS_PER_STEP]
                for info in await hub.read(partial(_describe_channels, source, some), len(some)):
                    await call.send(info)
        for info in computed:
            await call.send(info)


def _describe_source(name: str, snapshot: Snapshot) -> pb.SourceInfo | None:
    if name not in snapshot.rings:
        return None
    view = snapshot.view(name)
    ring = view.ring
    channels = [each for each in map(view.channel, ring.catalog.channels) if each.holds_samples]
    return pb.SourceInfo(
        name=name,
        ring_id=ring.id,
        limits=encode_limits(ring.limits),
        first_frame=ring.first,
        next_frame=ring.end,
        sample_bytes=ring.sample_bytes,
        channel_count=len(ring.catalog.channels),
        oldest=min((time for time in map(_oldest, channels) if time is not None), default=None),
        newest=max((each.extent.last_time for each in channels if each.extent), default=None),
    )


def _describe_channels(
    source: str, names: Sequence[str], snapshot: Snapshot
) -> list[pb.ChannelInfo]:
    if source not in snapshot.rings:
        return []
    view = snapshot.view(source)
    held = (view.channel(name) for name in names if name in view.ring.catalog.channels)
    return [_describe_channel(each) for each in held]


def _describe_channel(view: ChannelView) -> pb.ChannelInfo:
    return pb.ChannelInfo(
        channel=encode_channel(f"{view.ring.name}/{view.name}", view.channel),
        sample_count=max(view.samples, 0),
        oldest=_oldest(view),
        newest=view.newest if view.holds_samples else None,
        rate=_rate(view),
    )


def _oldest(channel: ChannelView) -> int | None:
    try:
        return channel.first_from(MIN_TIME)
    except Damaged as damage:
        times = damage.times if isinstance(damage, DamagedFrames) else None
        return times[0] if times and times[0] != MIN_TIME else None


def _rate(channel: ChannelView) -> float | None:
    try:
        newest = channel.sample_until()
    except Damaged:
        return None
    last = newest[0].timing.segments[-1] if newest else None
    return float(last.rate) if isinstance(last, Run) else None
