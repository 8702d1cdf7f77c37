"""`Catalog`: the channels of one ring, with their types, their metadata and their extents.

This is where a frame is checked against the ring: its types must match, and its times must not go
back.
"""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import SHARED_UNFIT, Channel, check_channel_count
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import going_back
from rbnb.store.ring.stored_block import TrackExtent


class ChannelExtent(NamedTuple):
    """How many samples of a channel the ring's blocks hold, and where its newest one is."""

    samples: int
    last_time: int
    last_frame: int


class DroppedSamples(NamedTuple):
    """The times of a channel's samples that the ring has dropped, and the last frame that had any.

    If a cleared channel starts over at an earlier time, the range of times is made empty:
    `first_time` is then after `last_time`.
    """

    first_time: int
    last_time: int
    last_frame: int


class Catalog(NamedTuple):
    """An immutable record of a ring's channels. A changed one shares the dicts that stay the same.

    It counts whole blocks. `ChannelView` subtracts the frames that have expired in the oldest
    block.
    """

    # In order of first use, and never removed: a channel's index is its number in the archive.
    channels: Mapping[str, Channel] = MappingProxyType({})
    numbers: Mapping[str, int] = MappingProxyType({})
    extents: Mapping[str, ChannelExtent] = MappingProxyType({})
    dropped: Mapping[str, DroppedSamples] = MappingProxyType({})

    def described(self, changes: Iterable[tuple[str, Channel]]) -> "Catalog":
        """Add channels, or update their metadata."""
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
        """Fix the types of new channels, and refuse a block that contradicts a known type."""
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
        """Count the samples of a new block, and refuse it if it goes back in time."""
        extents, dropped = dict(self.extents), self.dropped
        for names, samples, first_time, last_time, last_frame in tracks:
            for name in names:
                held = 0
                if extent := extents.get(name):
                    held = extent.samples
                    if first_time < extent.last_time:
                        raise going_back(name, first_time, extent.last_time)
                elif name in dropped and first_time <= dropped[name].last_time:
                    # A cleared channel starts over at an earlier time. Forget the dropped times, or
                    # a window of its new samples would count as truncated.
                    no_times = DroppedSamples(MAX_TIME, MIN_TIME, dropped[name].last_frame)
                    dropped = {**dropped, name: no_times}
                extents[name] = ChannelExtent(held + samples, last_time, last_frame)
        return Catalog(self.channels, self.numbers, extents, dropped)

    def without(self, tracks: Iterable[TrackExtent]) -> "Catalog":
        """Count the samples of the oldest block as dropped."""
        extents, dropped = dict(self.extents), dict(self.dropped)
        for names, samples, first_time, last_time, last_frame in tracks:
            for name in names:
                if extent := extents.get(name):  # damage can make the count inexact
                    extents[name] = extent._replace(samples=max(extent.samples - samples, 0))
                since = min(dropped[name].first_time, first_time) if name in dropped else first_time
                dropped[name] = DroppedSamples(since, last_time, last_frame)
        return Catalog(self.channels, self.numbers, extents, dropped)

    def last_times(self) -> dict[str, int]:
        return {name: extent.last_time for name, extent in self.extents.items()}

    def restarted(self) -> "Catalog":
        """Forget the extents, so that after a clear each channel may start again at any time."""
        return self._replace(extents={})
