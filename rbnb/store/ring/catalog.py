"""The channels of one ring: their types, their metadata and how far they reach."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import SHARED_UNFIT, Channel, check_channel_count
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import going_back
from rbnb.store.ring.stored_block import TrackExtent


class ChannelExtent(NamedTuple):
    """The samples of a channel that are in the ring's blocks, and the last of them all."""

    samples: int
    last_time: int
    last_frame: int


class DroppedSamples(NamedTuple):
    """The samples of a channel that are gone. Once it starts over, they span no time."""

    first_time: int
    last_time: int
    last_frame: int


class Catalog(NamedTuple):
    """A value: a change makes a new catalog, which shares every dict that it does not touch.

    It counts whole blocks. The frames that have expired within the oldest block are left to `View`.
    """

    # In order of first use, and never removed: a channel's place is its number in the archive.
    channels: Mapping[str, Channel] = MappingProxyType({})
    numbers: Mapping[str, int] = MappingProxyType({})
    extents: Mapping[str, ChannelExtent] = MappingProxyType({})
    dropped: Mapping[str, DroppedSamples] = MappingProxyType({})

    def described(self, changes: Iterable[tuple[str, Channel]]) -> "Catalog":
        changed: dict[str, Channel] = {}
        for name, change in changes:
            known = changed.get(name) or self.channels.get(name)
            channel = (known or Channel()).updated(name, change)
            if channel != known:
                changed[name] = channel
        if not changed:
            return self
        channels = {**self.channels, **changed}
        check_channel_count(len(channels), with_unfit=SHARED_UNFIT in channels)
        numbers = {name: number for number, name in enumerate(channels)}
        return self._replace(channels=channels, numbers=numbers)

    def typed(self, block: Block) -> "Catalog":
        """Fix the types of new channels, and refuse a block that contradicts a known one."""
        channels = self.channels
        changes = [
            (name, Channel(*column.type))
            for track in block.tracks
            for column in track.columns
            for name in column.names
            if name not in channels or not channels[name].has_type(column.type)
        ]
        return self.described(changes) if changes else self

    def extended(self, tracks: Iterable[TrackExtent]) -> "Catalog":
        """Count in a new block, and refuse it if it goes back in time."""
        extents, dropped = dict(self.extents), self.dropped
        for names, samples, first_time, last_time, last_frame in tracks:
            for name in names:
                held = 0
                if extent := extents.get(name):
                    held = extent.samples
                    if first_time < extent.last_time:
                        raise going_back(name, first_time, extent.last_time)
                elif name in dropped and first_time <= dropped[name].last_time:
                    # A cleared channel starts over: its new samples are not a window that expired.
                    dropped = {
                        **dropped,
                        name: DroppedSamples(MAX_TIME, MIN_TIME, dropped[name].last_frame),
                    }
                extents[name] = ChannelExtent(held + samples, last_time, last_frame)
        return Catalog(self.channels, self.numbers, extents, dropped)

    def without(self, tracks: Iterable[TrackExtent]) -> "Catalog":
        """Count out the oldest block."""
        extents, dropped = dict(self.extents), dict(self.dropped)
        for names, samples, first_time, last_time, last_frame in tracks:
            for name in names:
                if extent := extents.get(name):  # damage can blur the count
                    extents[name] = extent._replace(samples=max(extent.samples - samples, 0))
                since = min(dropped[name].first_time, first_time) if name in dropped else first_time
                dropped[name] = DroppedSamples(since, last_time, last_frame)
        return Catalog(self.channels, self.numbers, extents, dropped)

    def last_times(self) -> dict[str, int]:
        return {name: extent.last_time for name, extent in self.extents.items()}

    def restarted(self) -> "Catalog":
        """After a clear, each channel may start again at any time."""
        return self._replace(extents={})
