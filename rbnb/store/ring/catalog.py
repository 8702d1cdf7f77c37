"""`Catalog`: the channels of one ring, with their types, their metadata and their extents.

Blocks are never rewritten for a rename, so they hold each channel under a *stored name* that never
changes. It is the channel's first name, unless an earlier channel had that. The late samples of a
channel are in a column of their own, whose name has `LATE_MARK` in front.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rbnb.model.block import BACKFILL, Block
from rbnb.model.channel import MIXED_UNIT, SHARED_UNFIT, Channel, check_channel_count
from rbnb.model.frame_layout import as_array
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.store.ring.dropped import DroppedSamples, TimeRange
from rbnb.store.ring.metadata import ALWAYS, Period, described
from rbnb.store.ring.provenance import Provenance, description_digest
from rbnb.store.ring.stored_block import LATE_MARK, TrackExtent, track_extents

T = TypeVar("T")

_LATE_COLUMN = 1 << 31  # added to a channel's number, for the index of its late columns
_NOTHING_DROPPED = DroppedSamples()
_NO_PROVENANCE = Provenance()


class ChannelExtent(NamedTuple):
    """How many samples of a channel the ring's blocks hold, its latest time and its last frame."""

    samples: int
    last_time: int
    last_frame: int


class Catalog(NamedTuple):
    """An immutable record of a ring's channels. A changed one shares the dicts that stay the same.

    It counts whole blocks. `ChannelView` subtracts the frames that have expired in the oldest
    block.
    """

    channels: Mapping[str, Channel] = MappingProxyType({})  # in order of first use
    numbers: Mapping[str, int] = MappingProxyType({})  # in the archive's keys; never reused
    extents: Mapping[str, ChannelExtent] = MappingProxyType({})
    dropped: Mapping[str, DroppedSamples] = MappingProxyType({})
    # The last late frame of each channel that has had one.
    late: Mapping[str, int] = MappingProxyType({})
    # The result of `last_live`, where it differs from the channel's extent.
    live: Mapping[str, tuple[int, int]] = MappingProxyType({})
    stored_names: tuple[str, ...] = ()  # by number, also of the channels that were dropped
    # For each stored name that is not its channel's name: that name, or "" if it was dropped.
    aliases: Mapping[str, str] = MappingProxyType({})
    provenance: Mapping[str, Provenance] = MappingProxyType({})  # only in a mirror's copy
    # For each channel, the end of the last block with a backfill of it. This only tells listings
    # that something has changed, so it is not saved.
    backfilled: Mapping[str, int] = MappingProxyType({})

    @classmethod
    def of(cls, channels: Iterable[tuple[str, str, Channel]]) -> "Catalog":
        """Build a catalog from each number's stored name, name and channel."""
        rows = list(channels)
        return cls(
            {name: channel for _, name, channel in rows if name},
            {name: number for number, (_, name, _) in enumerate(rows) if name},
            stored_names=tuple(stored for stored, _, _ in rows),
            aliases={stored: name for stored, name, _ in rows if stored != name},
        )

    def with_saved(self, record: Mapping[str, Any]) -> "Catalog":
        """Take the fields that an archive's extents record and a log's checkpoint store alike."""
        dropped, provenance = record["dropped"], record.get("provenance", {})
        return self._replace(
            dropped={name: DroppedSamples.from_record(each) for name, each in dropped.items()},
            late=record.get("late", {}),
            live={name: tuple(last) for name, last in record.get("live", {}).items()},
            provenance={name: Provenance.from_record(each) for name, each in provenance.items()},
        )

    def stored_name(self, name: str) -> str:
        return self.stored_names[self.numbers[name]]

    def name_of(self, column: str) -> str:
        """Return the channel that a block's column belongs to, or "" if it has been dropped."""
        stored = column.removeprefix(LATE_MARK)
        return self.aliases.get(stored, stored)

    def number_of(self, column: str) -> int | None:
        """Return the number under which a column is indexed, or None if its channel was dropped."""
        number = self.numbers.get(self.name_of(column))
        return number + _LATE_COLUMN if number is not None and column[0] == LATE_MARK else number

    def last_times(self) -> dict[str, int]:
        return {name: extent.last_time for name, extent in self.extents.items()}

    def last_live(self, name: str) -> tuple[int, int] | None:
        """Return the last time and the number of a channel's last frame that was no backfill."""
        found = self.live.get(name) or (name in self.extents and self.extents[name][1:])
        return found if found and found[1] >= 0 else None

    def has_live_from(self, name: str, frame: int) -> bool:
        """Return whether a channel is in this frame or a later one, other than by a backfill."""
        return (self.last_live(name) or (0, -1))[1] >= frame

    def from_now(self, name: str) -> Period:
        """Return the period for which a writer's change of a channel's metadata holds."""
        last = self.extents.get(name) or self.dropped.get(name)
        return Period(min(last.last_time + 1, MAX_TIME)) if last else ALWAYS

    def described(
        self, changes: Iterable[tuple[str, Channel]], periods: Iterable[Period | None] = ()
    ) -> "Catalog":
        """Add channels, or change their metadata. A change with no period holds `from_now`."""
        changed: dict[str, Channel] = {}
        for (name, change), period in zip_longest(changes, periods):
            known = changed.get(name) or self.channels.get(name)
            channel = described(name, known or Channel(), change, period or self.from_now(name))
            if channel != known:
                changed[name] = channel
        if not changed:
            return self
        channels = {**self.channels, **changed}
        check_channel_count(len(channels), with_unfit=SHARED_UNFIT in channels)
        if not (new := [name for name in changed if name not in self.channels]):
            return self._replace(channels=channels)
        numbers = {name: number for number, name in enumerate(new, len(self.stored_names))}
        # No channel's name holds a "?", so these stored names are free.
        aliases = {f"{name}?{numbers[name]}": name for name in new if name in self.aliases}
        stored = {name: alias for alias, name in aliases.items()}
        return self._replace(
            channels=channels,
            numbers={**self.numbers, **numbers},
            stored_names=(*self.stored_names, *(stored.get(name, name) for name in new)),
            aliases={**self.aliases, **aliases} if aliases else self.aliases,
        )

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

    def renamed(self, name: str, new_name: str) -> "Catalog":
        """Give a channel another name or, if that is "", drop it."""

        def moved(values: Mapping[str, T]) -> dict[str, T]:
            pairs = ((new_name if key == name else key, value) for key, value in values.items())
            return {key: value for key, value in pairs if key}

        aliases = {**self.aliases, self.stored_name(name): new_name}
        return Catalog(
            *(moved(self.channels), moved(self.numbers), moved(self.extents)),
            *(moved(self.dropped), moved(self.late), moved(self.live)),
            self.stored_names,
            {stored: own for stored, own in aliases.items() if stored != own},
            moved(self.provenance),
            moved(self.backfilled),
        )

    def provenance_of(self, name: str) -> Provenance:
        return self.provenance.get(name, _NO_PROVENANCE)

    def ends_foreign(self, name: str) -> bool:
        """Return whether a channel's last frame is foreign, as `Provenance` defines that."""
        extent = self.extents.get(name)
        return extent is not None and extent.last_frame <= self.provenance_of(name).foreign_frame

    def described_by_origin(self, channels: Iterable[tuple[str, Channel]]) -> "Catalog":
        """Take a mirror's descriptions with their history, except where samples are foreign."""
        changes, periods, records = [], [], {}
        for name, channel in channels:
            record, digest = self.provenance_of(name), description_digest(channel)
            if digest != record.digest:
                records[name] = record._replace(digest=digest)
                periods += (own := record.origin_periods)
                changes += [(name, channel)] * len(own)
        return self.described(changes, periods)._with_provenance(records)

    def described_in_copy(
        self, changes: Sequence[tuple[str, Channel]], periods: Sequence[Period]
    ) -> "Catalog":
        """Label an origin's samples at kept times, which it then governs, unless they are mixed."""
        records: dict[str, Provenance] = {}
        for (name, change), period in zip(changes, periods, strict=True):
            if change != Channel(unit=MIXED_UNIT):
                records[name] = records.get(name, self.provenance_of(name)).releasing(period)
        return self.described(changes, periods)._with_provenance(records)

    def disowned(self) -> "Catalog":
        """Count all samples so far as foreign."""
        records = {
            name: Provenance("", last_frame, ((MIN_TIME, last_time),))
            for name, (_, last_time, last_frame) in self.extents.items()
        }
        return self._replace(provenance=records)

    def keeping_metadata(self, channel: str, low: int, high: int) -> "Catalog":
        """Keep the origin from relabelling the samples at these times. "" means all channels."""
        records = {
            name: self.provenance_of(name).keeping((low, min(high, extent.last_time)))
            for name, extent in self.extents.items()
            if channel in ("", name) and low <= extent.last_time
        }
        return self._with_provenance(records)

    def with_foreign(
        self, block: Block, changes: Iterable[tuple[tuple[str, Channel], Period | None]]
    ) -> "Catalog":
        """Note a leaseless append to a copy, before its `changes` of metadata are applied.

        Its samples keep their metadata if they have a unit of their own. Otherwise they are taken
        to be like the origin's, and follow its corrections.
        """
        records = {}
        for track in block.tracks:
            last_frame = block.first + int(track.layout.frames[-1])
            for name in track.names:
                record = self.provenance_of(name)._replace(foreign_frame=last_frame)
                records[name] = record if record.digest else record.keeping(track.timing.limits)
        for (name, change), period in changes:
            if name in records and name in self.channels and period and period.low <= period.high:
                units = self.channels[name].during(*period).units
                if change.unit is not None and units != [change.unit]:
                    records[name] = records[name].keeping(period)
        return self._with_provenance(records)

    def _with_provenance(self, records: Mapping[str, Provenance]) -> "Catalog":
        return self._replace(provenance={**self.provenance, **records}) if records else self

    def is_in_order(self, block: Block, *, strictly: bool = False) -> bool:
        """Return whether no sample of a new block is late.

        With `strictly`, no frame may begin at its channel's newest time either.
        """
        extents = self.extents
        for track in block.tracks:
            timing = track.timing
            if not timing.is_sorted:
                return False
            latest = timing.first - strictly
            for name in track.names:
                if name in extents and extents[name].last_time > latest:
                    return False
            if strictly and len(track.layout.frames) > 1:
                firsts, lasts = track.frame_times()
                if (firsts[1:] == lasts[:-1]).any():
                    return False
        return True

    def with_block(self, block: Block) -> "Catalog":
        """Count the samples of a new block, whose columns have their stored names."""
        catalog = self.extended(track_extents(block))
        if block.flags is None and not self.live:
            return catalog
        live, is_live = dict(self.live), ~block.flagged(BACKFILL)
        names = {name for track in block.tracks for name in map(self.name_of, track.names) if name}
        live |= {name: self.last_live(name) or (MIN_TIME, -1) for name in names}
        backfilled = self.backfilled
        if not is_live.all():
            backfilled = {**backfilled, **dict.fromkeys(names, block.end)}
        for track in block.tracks:
            frames, bounds = track.layout
            for place in np.flatnonzero(is_live[as_array(frames)])[-1:].tolist():
                last = track.timing.at(int(bounds[place + 1]) - 1), block.first + int(frames[place])
                for name in filter(None, map(self.name_of, track.names)):
                    live[name] = last if last[1] > live[name][1] else live[name]
        extents = catalog.extents
        return catalog._replace(
            live={n: last for n, last in live.items() if last != extents[n][1:]},
            backfilled=backfilled,
        )

    def extended(self, tracks: Iterable[TrackExtent]) -> "Catalog":
        """Add the tracks of a new block to the extents."""
        catalog, extents, late = self, dict(self.extents), dict[str, int]()
        for names, samples, first_time, last_time, last_frame in tracks:
            is_late = names[0][0] == LATE_MARK
            if is_late or self.aliases:
                names = tuple(filter(None, map(self.name_of, names)))
            if is_late:
                late |= dict.fromkeys(names, last_frame)
            for name in names:
                if (extent := extents.get(name)) is None:
                    extents[name] = ChannelExtent(samples, last_time, last_frame)
                    catalog = catalog._starting_at(name, first_time)
                    continue
                held, time, frame = extent
                extents[name] = ChannelExtent(
                    held + samples,
                    last_time if last_time > time else time,
                    last_frame if last_frame > frame else frame,
                )
        catalog = catalog._replace(late={**self.late, **late}) if late else catalog
        return Catalog(catalog.channels, catalog.numbers, extents, *catalog[3:])

    def ready_for(self, block: Block) -> "Catalog":
        """Let the cleared channels of a new block start over now, before it is added."""
        catalog = self
        for track in block.tracks:
            for name in (each for each in track.names if each not in self.extents):
                catalog = catalog._starting_at(name, track.timing.limits[0])
        return catalog

    def _starting_at(self, name: str, time: int) -> "Catalog":
        """Forget the past of a cleared channel, if it starts over at an earlier time.

        Otherwise a window of its new samples would count as truncated, or have an old unit.
        """
        if name not in self.dropped or time > self.dropped[name].last_time:
            return self
        channels, channel = self.channels, self.channels[name]
        if channel.history and not self.provenance_of(name).digest:  # a copy has its origin's
            channels = {**channels, name: channel.with_versions(channel.versions[-1:])}
        no_times = DroppedSamples(last_frame=self.dropped[name].last_frame)
        return self._replace(channels=channels, dropped={**self.dropped, name: no_times})

    def without(
        self, tracks: Sequence[TrackExtent], ranges: Mapping[int, list[TimeRange]]
    ) -> "Catalog":
        """Count the samples of the oldest block as dropped.

        `ranges` may have, by a track's index, ranges that cover its times more closely.
        """
        extents, dropped = dict(self.extents), dict(self.dropped)
        for place, (names, samples, first_time, last_time, last_frame) in enumerate(tracks):
            for name in map(self.name_of, names) if self.late or self.aliases else names:
                if extent := extents.get(name):  # damage can make the count inexact
                    extents[name] = extent._replace(samples=max(extent.samples - samples, 0))
                before = dropped.get(name, _NOTHING_DROPPED)
                if name in self.late or before.gaps:
                    own = ranges.get(place) or [(first_time, last_time)]
                    dropped[name] = before.adding(own, last_frame)
                elif name:
                    dropped[name] = before.widened(first_time, last_time, last_frame)
        return self._replace(extents=extents, dropped=dropped)

    def restarted(self) -> "Catalog":
        """Forget the extents, so that after a clear each channel may start again at any time."""
        return self._replace(extents={}, late={}, live={}, provenance={})
