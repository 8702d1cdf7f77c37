"""One delivery at the sink, and its frames as mappings that cost nothing until they are read."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from rbnb.model.block import Block, Track
from rbnb.model.channel import Channel
from rbnb.model.column import Column
from rbnb.model.series import Series

# What a parcel's Python objects take, so that many small ones are bounded too.
_OVERHEAD = 2048


class Parcel:
    """Consecutive frames of one source. `lost` frames come just before them: None if unknown."""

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
        self.stale_at = stale_at  # for a monitor, on the monotonic clock
        self.damage = ""  # why those frames are lost, if they failed their checksum
        self.not_before: int | None = None
        self.end = block.end  # beyond the block, if frames with no matching channel follow
        self.nbytes = block.nbytes + _OVERHEAD
        # The frames that hold a matching channel, and how many of them have been handed on.
        self.frames = block.filled_frames()
        self.handed = 0

    def with_block(self, block: Block, lost: int | None = 0) -> "Parcel":
        return Parcel(self.source, self.ring_id, block, self.channels, lost, self.stale_at)

    @property
    def rest(self) -> Block:
        """The frames from the next one to hand on."""
        if self.handed == len(self.frames):
            return Block(self.block.end, 0, ())
        return self.block.slice(self.block.first + self.frames[self.handed])

    @cached_property
    def places(self) -> dict[str, tuple[Track, Column, int, Channel]]:
        return {
            f"{self.source}/{name}": (*place, self.channels[name])
            for name, place in self.block.places.items()
        }


class Frames(Mapping[str, Series]):
    """The frames `start` up to `stop` of a parcel's block, counted from 0."""

    __slots__ = ("_made", "_parcel", "_start", "_stop")

    def __init__(self, parcel: Parcel, start: int, stop: int) -> None:
        self._parcel = parcel
        self._start = start
        self._stop = stop
        self._made: dict[str, Series] = {}

    def __getitem__(self, name: str) -> Series:
        series = self._made.get(name)
        if series is None:
            track, column, row, channel = self._parcel.places[name]
            start, stop = self._samples(track)
            if start == stop:
                raise KeyError(name)
            timing, values = track.timing.slice(start, stop), column.values(row, start, stop)
            series = self._made[name] = Series(name, channel, timing, values)
        return series

    def __contains__(self, name: object) -> bool:
        place = self._parcel.places.get(name)  # type: ignore[call-overload]
        return place is not None and self._holds(place[0])

    def __iter__(self) -> Iterator[str]:
        for track in filter(self._holds, self._parcel.block.tracks):
            for name in track.names:
                yield f"{self._parcel.source}/{name}"

    def __len__(self) -> int:
        return sum(len(track.names) for track in filter(self._holds, self._parcel.block.tracks))

    def __reduce__(self) -> tuple[type, tuple[dict[str, Series]]]:
        return dict, (dict(self),)  # its own samples, not the whole parcel's

    def _holds(self, track: Track) -> bool:
        start, stop = self._samples(track)
        return start < stop

    def _samples(self, track: Track) -> tuple[int, int]:
        layout, start, stop = track.layout, self._start, self._stop
        if len(layout.frames) < self._parcel.block.count:
            start, stop = layout.place_of(start), layout.place_of(stop)
        return int(layout.bounds[start]), int(layout.bounds[stop])
