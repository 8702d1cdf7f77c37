"""The ListSources and ListChannels calls. They read in small steps, so as to hold up nobody.

A damaged ring is still listed. Its times then come from the index, or are left out.
"""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial

from rbnb.model.errors import Damaged
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Run
from rbnb.server.bus.registry import Registry
from rbnb.server.computed.listings import computed_channels
from rbnb.server.computed.plan import RequestPlan
from rbnb.server.handlers.follower import followers_of
from rbnb.server.hub import Hub
from rbnb.server.leases import Leases
from rbnb.server.mirroring.destination import mark_of
from rbnb.server.routing.router import Router
from rbnb.server.rpc.call import ServerCall
from rbnb.store import ChannelView, DamagedFrames, RingView, Snapshot
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_channel, encode_limits

_CHANNELS_PER_STEP = 100


class Listings:
    """The handlers that describe this server's sources and channels."""

    def __init__(self, hub: Hub, leases: Leases, registry: Registry, router: Router) -> None:
        self._router = router
        self._hub = hub
        self._registry = registry
        self._leases = leases

    async def sources(self, call: ServerCall, request: object, selection: Selection) -> None:
        """Handle ListSources: send a description of each selected source, sorted by name."""
        names = sorted(filter(selection.reaches, self._hub.rings))
        elsewhere = await self._router.sinks_elsewhere(names)
        for some in self._groups(names):
            for info in await self.describe(some):
                info.sink_count += elsewhere.get(info.name, 0)
                await call.send(info)

    async def describe(self, names: Sequence[str]) -> list[pb.SourceInfo]:
        """Describe these sources, leaving out any that has been deleted meanwhile."""

        def work(snapshot: Snapshot) -> list[pb.SourceInfo]:
            views = (snapshot.view(name) for name in names if name in snapshot.rings)
            return [*map(_describe_source, views)]

        hub = self._hub
        infos = await hub.read(work, sum(map(self._channel_count, names)))
        for info in infos:
            mark = mark_of(hub.rings.get(info.name)) or pb.Mark()
            info.writer = self._leases.peer(info.name) or ""
            info.lineage.extend([*mark.lineage, hub.store.id])
            info.sink_count = len(followers_of(hub, info.name))
        return infos

    async def channels(self, call: ServerCall, request: object, selection: Selection) -> None:
        """Handle ListChannels: send the stored and computed channels, sorted by full name."""
        hub, computed = self._hub, list[pb.ChannelInfo]()
        plan = RequestPlan(self._registry, hub, selection)
        if plan.computes:
            computed = await computed_channels(self._registry, call, plan, _describe_channel)
        sources = sorted(filter(selection.reaches, hub.rings), key=lambda name: f"{name}/")
        for some in self._groups(sources):
            wanted = []
            for source in some:
                channels = hub.rings[source].catalog.channels if source in hub.rings else {}
                names = sorted(await hub.matching(selection, source, channels))
                wanted += [(source, name) for name in names]
            for start in range(0, len(wanted), _CHANNELS_PER_STEP):
                part = wanted[start : start + _CHANNELS_PER_STEP]
                for info in await hub.read(partial(_describe_channels, part), len(part)):
                    while computed and computed[0].channel.name < info.channel.name:
                        await call.send(computed.pop(0))
                    await call.send(info)
        for info in computed:
            await call.send(info)

    def _groups(self, sources: Sequence[str]) -> Iterator[list[str]]:
        """Split sources into groups, each with about as many channels as one read should take."""
        group, width = list[str](), 0
        for source in sources:
            if group and width + self._channel_count(source) > _CHANNELS_PER_STEP:
                yield group
                group, width = [], 0
            group.append(source)
            width += self._channel_count(source)
        if group:
            yield group

    def _channel_count(self, source: str) -> int:
        ring = self._hub.rings.get(source)
        return max(len(ring.catalog.channels), 1) if ring else 1


def _describe_source(view: RingView) -> pb.SourceInfo:
    ring = view.ring
    channels = [each for each in map(view.channel, ring.catalog.channels) if each.holds_samples]
    return pb.SourceInfo(
        name=ring.name,
        ring_id=ring.id,
        limits=encode_limits(ring.limits),
        counts_times=ring.limits.counts_times,
        first_frame=ring.first,
        next_frame=ring.end,
        sample_bytes=ring.sample_bytes,
        disk_bytes=ring.disk_bytes,
        repeats=ring.repeats,
        former_names=ring.former_names,
        next_correction=ring.next_correction,
        channel_count=len(ring.catalog.channels),
        oldest=min((time for time in map(_oldest, channels) if time is not None), default=None),
        newest=max((time for time in map(_newest, channels) if time is not None), default=None),
    )


def _describe_channels(
    wanted: Sequence[tuple[str, str]], snapshot: Snapshot
) -> list[pb.ChannelInfo]:
    """Describe those of the channels that still exist. Each is a source and a name within it."""
    return [
        _describe_channel(snapshot.view(source).channel(name))
        for source, name in wanted
        if source in snapshot.rings and name in snapshot.rings[source].catalog.channels
    ]


def _describe_channel(view: ChannelView) -> pb.ChannelInfo:
    return pb.ChannelInfo(
        channel=encode_channel(f"{view.ring.name}/{view.name}", view.channel),
        sample_count=max(view.samples, 0),
        oldest=_oldest(view),
        newest=_newest(view),
        rate=_rate(view),
        corrected=view.holds_late or view.scope.mask is not None,
        revision=_revision(view),
    )


def _revision(channel: ChannelView) -> int:
    """Return a number that changes with all that a monitor cannot simply append to a window."""
    ring, name = channel.ring, channel.name
    hiding = 0 if channel.scope.mask is None else ring.revision
    state = channel.number, hiding, ring.catalog.late.get(name), ring.catalog.backfilled.get(name)
    return zlib.crc32(repr(state).encode())


def _oldest(channel: ChannelView) -> int | None:
    """Return the time of the oldest sample. If its block is damaged, use the index's time."""
    try:
        return channel.first_from(MIN_TIME)
    except Damaged as damage:
        times = damage.times if isinstance(damage, DamagedFrames) else None
        return times[0] if times and times[0] != MIN_TIME else None


def _newest(channel: ChannelView) -> int | None:
    try:
        return channel.last_until(MAX_TIME)
    except Damaged:
        return channel.extent.last_time if channel.extent else None


def _rate(channel: ChannelView) -> float | None:
    """Return the rate of the newest sample, or None if it has none or cannot be read."""
    try:
        newest = channel.sample_until()
    except Damaged:
        return None
    last = newest.timing.segments[-1] if newest else None
    return float(last.rate) if isinstance(last, Run) else None
