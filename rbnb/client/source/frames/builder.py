"""Checks each flushed frame, and copies it into the form in which it is queued.

A frame is first split into parts. A part is a set of channels that share their times, with their
values. The channels' encoders check and convert a part's values, and the stamper finds its times.
The result is one piece of the queued frame. State changes only after all parts have passed, so a
frame that is refused leaves no trace. There is no I/O here.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rbnb.client.channel_map import ChannelMap, note_flush
from rbnb.client.source.frames.arguments import FramePart, When, to_parts
from rbnb.client.source.frames.channel_times import ChannelTimes
from rbnb.client.source.frames.channels import Channels, check_once_each
from rbnb.client.source.frames.encoders import BringsTimes
from rbnb.client.source.frames.groups import ChannelGroup
from rbnb.client.source.frames.queued_frame import (
    PIECE_OVERHEAD,
    RUN_OVERHEAD,
    SURELY_SMALL,
    Frame,
    FramePiece,
    LateMode,
    check_limits,
)
from rbnb.client.source.frames.rows import RowPacker
from rbnb.client.source.timing.clock import SourceClock
from rbnb.client.source.timing.pauses import LagJump
from rbnb.client.source.timing.stamper import (
    EndedRun,
    Placement,
    RunProgress,
    Stamper,
    continues_run,
    end_of_run,
    given_run,
    given_times,
    late_sample,
    next_stamp,
)
from rbnb.model.channel import Channel
from rbnb.model.clocks import ArrivalTime
from rbnb.model.errors import InvalidArgument, InvalidFrame, cause_of, hint_of, with_hint
from rbnb.model.times import MAX_AHEAD, MAX_TIME, MIN_TIME, format_time, to_time, to_times
from rbnb.model.timing import Timing, out_of_range, too_far_ahead

# A part that has passed its checks: its group, its piece of the frame (None if it has no sample),
# the size of that piece in the queue, and its times.
_CheckedPart: TypeAlias = tuple[ChannelGroup, FramePiece | None, int, Placement]


class Builder:
    """Turns the arguments of `flush` into a queued frame, or raises `InvalidFrame`.

    It is not thread-safe: a source calls it with its lock held.
    """

    def __init__(
        self,
        source: str,
        clock: SourceClock,
        warn: Callable[[str], object],
        *,
        track_clock: bool = False,
        late: LateMode = "refuse",
        backfill: bool = False,
    ) -> None:
        """With `backfill`, it refuses samples that the clock would have to stamp."""
        self.late = late  # the mode of the next frame
        self.channels = Channels()
        # Whether `channels.unqueued` alters a channel that has frames already, and so must not
        # overtake those. The source resets this when it queues the changes.
        self.must_follow = False
        self.stamper = Stamper(source, clock, warn, track_clock=track_clock)
        self.packer: RowPacker | None = None  # the fast path for the last dict that repeated
        # The sudden lags (see `timing.pauses`) in new frames, until the outbox takes them over.
        self.jumps: list[LagJump] = []
        # Until the clock is settled, that is, compared with the server's, stamps are provisional.
        # Meanwhile this maps each channel of the last frame to its first time if the clock stamped
        # it, and to None if the user gave the time.
        self.stamps: dict[str, int | None] | None = None
        self._clock = clock
        self._may_stamp = not backfill
        self._thread = self.stamper.waits.thread
        self._times_of = ChannelTimes(self.channels)

    def build(
        self, data: Any, when: When, channels: Any, axis: int, now: int, allow_future: bool
    ) -> tuple[Frame | None, int]:
        """Check and convert one frame. Returns the frame and its size in the queue.

        The frame is None if it has no sample.
        """
        if type(when[0]) is ArrivalTime:
            now, when = self._clock.at(when[0].steady), (None, *when[1:])
        elif type(when[1]) is ArrivalTime:
            now = self._clock.at(when[1].steady)
        placed: list[_CheckedPart] = []
        is_dict, is_map = type(data) is dict, False
        try:
            if not is_dict or channels is not None or axis or not data:
                if is_map := type(data) is not np.ndarray and isinstance(data, ChannelMap):
                    note_flush(data, done=False)
                self._place_all(to_parts(data, when, channels, axis), now, allow_future, placed)
            else:
                try:
                    self._place(tuple(data), tuple(data.values()), when, now, allow_future, placed)
                except BringsTimes:
                    is_dict = False  # the fast path is only for plain values
                    self.channels.roll_back()
                    self._place_all(to_parts(data, when, None, 0), now, allow_future, placed)
            frame: Frame | None
            if len(placed) == 1 and placed[0][2] < SURELY_SMALL and not self.channels.staged:
                _, frame, size, _ = placed[0]
            else:
                frame, size = self._join(placed)
        except BaseException as error:
            self.channels.roll_back()
            if isinstance(error, InvalidArgument):
                raise with_hint(InvalidFrame(cause_of(error)), hint_of(error)) from None
            if isinstance(error, TypeError | ValueError):
                raise InvalidFrame(f"cannot make a frame of these arguments: {error}") from error
            raise
        for group, _, _, placement in placed:
            times, _, last, state, group.stamped = placement
            if last > group.last:
                group.last = last
            if state is None and group.stamped and times is not None:
                group.stamp = last
            group.state, group.allow_future, group.takes_rows = state, allow_future, state is None
            self._thread.channels.add(group.names[0])
            if not group.reusable:
                self._times_of.keep(group)
            elif state is None and when[1] is None and is_dict and self._clock.settled:
                self.packer = group.packer_for(data, stamps=self._may_stamp) or self.packer
            if state is not None and type(state) is RunProgress and state.run.jump:
                self.jumps.append(state.run.jump)
        if not self._clock.settled:
            self.stamps = {
                name: first if stamped else None
                for group, piece, _, (_, first, _, _, stamped) in placed
                for name in (group.names if piece else ())
            }
        if is_map:
            note_flush(data, done=True)
        return frame, size

    def register(self, name: str, change: Channel) -> None:
        """Apply a change to a channel's type or metadata at once, or raise and change nothing."""
        try:
            self.channels.stage_change(name, change)
            self._commit()
        finally:
            self.channels.roll_back()

    def adopt(
        self, channels: Mapping[str, Channel], newest: Mapping[str, int] | None = None
    ) -> None:
        """Take over the channels that the ring has and, if they are given, their newest times.

        Queued frames that contradict the ring are caught later, by the sender's `Recheck`.
        """
        self._times_of.retire_channels(self.channels.adopt(channels))
        if newest is not None:
            self._times_of.adopt(newest, self._clock.horizon)

    def shift(self, by: int) -> None:
        """Move the channels' times, now that the provisional stamps are corrected by this much."""
        self._times_of.shift(by)
        self.stamps = None

    def _commit(self) -> None:
        self.must_follow |= any(map(self._times_of.was_flushed, self.channels.commit()))

    def _place_all(
        self, parts: list[FramePart], now: int, allow_future: bool, placed: list[_CheckedPart]
    ) -> None:
        """Call `_place` for each part, after staging the metadata of any `Series` in it."""
        for keys, values, when in parts:
            if type(when[1]) is Timing:
                values = self.channels.stage_series(keys, values)
            if keys:
                self._place(keys, values, when, now, allow_future, placed)

    def _place(
        self,
        keys: tuple[Any, ...],
        values: Any,
        when: When,
        now: int,
        allow_future: bool,
        placed: list[_CheckedPart],
    ) -> None:
        """Convert one part, find its times, and append it to `placed`.

        The part is split if its channels have different numbers of samples, or need different times
        because of their earlier frames.
        """
        many = when[2] is not None or when[1] is not None
        group = self._times_of.reusable.get(keys) or self.channels.new_group(keys, values, many)
        layout: Any = group.names
        data: Any
        if type(values) is not tuple and (data := group.as_records(values)):
            layout, size, count = group.packing, len(data), len(values)
        elif many:
            data, size, count = group.convert_many(values if type(values) is tuple else values.T)
            if count < 0:
                counts = group.counts_in(data)
                return self._split(keys, values, counts, when, now, allow_future, placed)
        else:
            data, size = group.convert_one(values if type(values) is tuple else (*values[0],))
            count = 1
        name = group.names[0]
        try:
            placement = None
            if not group.reusable:
                # First try a cheap upper bound on the channels' newest times. Look up the real ones
                # only if the new samples do not clearly come after that bound.
                is_bound = count and when[2] is None and self._times_of.inherit_bounds(group)
                if is_bound and (group.floor < now or when[0] is not None):
                    placement = self._times(name, group, when, count, now)
                if placement is None or placement[1] < group.floor:
                    placement = None
                    if labels := self._times_of.inherit(group, when, count, now):
                        return self._split(keys, values, labels, when, now, allow_future, placed)
            placement = placement or self._times(name, group, when, count, now)
        except InvalidFrame:
            raise
        except InvalidArgument as error:
            cause = f"channel {name!r}: {cause_of(error)}"
            raise with_hint(InvalidFrame(cause), hint_of(error)) from None
        times, first, last, _, _ = placement
        if first < group.last or first < group.floor or last > self._clock.horizon or not count:
            self._check_times(group, placement, now, allow_future)
        if type(times) is Timing:
            size += times.nbytes + RUN_OVERHEAD * len(times.segments)
        elif type(times) is not tuple:
            size += 8 * count
        piece = (layout, data, count, times) if count else None
        return placed.append((group, piece, size + PIECE_OVERHEAD, placement))

    def _split(
        self, keys: tuple[Any, ...], values: Any, labels: Sequence[Hashable], when: When, *more: Any
    ) -> None:
        """Split a part by `labels`, one for each channel, and call `_place` for each new part."""
        places: dict[Hashable, list[int]] = {}
        for place, label in enumerate(labels):
            places.setdefault(label, []).append(place)
        for own in places.values():
            share = tuple([values[at] for at in own]) if type(values) is tuple else values[:, own]
            self._place(tuple([keys[at] for at in own]), share, when, *more)

    def _times(self, name: str, group: ChannelGroup, when: When, count: int, now: int) -> Placement:
        """Return the times of the group's next `count` samples."""
        time, times, rate, gap = when
        state: Any = group.state
        if times is not None and (time is not None or rate is not None):
            raise InvalidArgument("times= cannot be combined with time= or rate=")
        if not count:
            return _empty_placement(name, group, when)
        if rate is not None:
            if time is None and not gap and continues_run(state, rate):
                return self.stamper.continued(name, state, count, now)
        elif gap:
            raise InvalidArgument("gap=True goes with rate=")
        if group.stamped and state is not None:
            group.end_run()
        if time is not None:
            if rate is not None:
                return given_run(time, rate, count)
            time = to_time(time)
            return time, time, time, None, False
        if times is not None and type(times) is not ArrivalTime:
            return given_times(name, times, count, group.newest, self.late == "refuse")
        if not self._may_stamp:
            wanted = "time= or times=" if rate is None else "time= for the start of its run"
            cause = f"channel {name!r}: a backfill needs the time of every sample"
            raise with_hint(InvalidFrame(cause), f"; give {wanted}")
        if now <= group.stamp:
            now = next_stamp(group.stamp, now)
        if rate is not None:
            gap = gap or type(state) is EndedRun
            return self.stamper.new_run(name, end_of_run(state, now), count, rate, now, gap=gap)
        if state is not None and group.stamped:
            now = next_stamp(end_of_run(state, now), now)
        return now, now, now, None, True

    def _check_times(
        self, group: ChannelGroup, placement: Placement, now: int, allow_future: bool
    ) -> None:
        """Raise if the times are late and must not be, are out of range, or are too far ahead."""
        times, first, last, _, stamped = placement
        names = group.names
        if times is None:  # it has no sample, and `first` is where the next ones are to begin
            if first == MIN_TIME:
                return
            last = first
        # Until the clock is settled, a time that is far ahead makes no other late. The server may
        # yet refuse that sample, and later frames must not be lost with it.
        may_be_late = self._clock.settled or group.newest <= now + MAX_AHEAD
        if self.late == "refuse" and not stamped and first < group.newest and may_be_late:
            raise late_sample(max(names, key=self._times_of.newest_of), first, group.newest)
        if first < MIN_TIME or last > MAX_TIME:
            raise out_of_range(names[0])
        if last <= self._clock.horizon or allow_future:
            return
        if stamped and type(placement[3]) is RunProgress:
            cause = (
                f"channel {names[0]!r}: its run would reach {format_time(last)}, over an hour ahead"
                " of the server"
            )
            hint = "give samples that come faster than their rate a start with time="
            raise with_hint(InvalidFrame(cause), f"; {hint}, or pass allow_future=True")
        raise too_far_ahead(names[0], last)

    def _join(self, placed: list[_CheckedPart]) -> tuple[Frame | None, int]:
        """Join the parts to a frame, check it as a whole, and commit its new channels."""
        pieces = [piece for _, piece, _, _ in placed if piece]
        size = sum([size for _, piece, size, _ in placed if piece])
        check_once_each([name for each in placed for name in each[0].names])
        if size >= SURELY_SMALL:
            check_limits(pieces, ChainMap(*(each[0].encoders for each in placed)))
        if self.channels.staged:
            self._commit()
        return pieces[0] if len(pieces) == 1 else pieces or None, size


def _empty_placement(name: str, group: ChannelGroup, when: When) -> Placement:
    """Return the placement of a flush that has no samples, as when a driver had none.

    Its `time` or `gap` still says where the next samples belong.
    """
    time, times, rate, gap = when
    if times is not None and not isinstance(times, Timing | ArrivalTime) and len(to_times(times)):
        raise InvalidFrame(f"channel {name!r} has no samples, but {len(times)} times")
    is_anchored = rate is not None and time is not None
    if is_anchored or gap:
        group.end_run()
    if is_anchored:
        _, anchor, _, progress, _ = given_run(time, rate, 0)
        return None, anchor, MIN_TIME, progress, False
    state = EndedRun(group.state) if gap and type(group.state) is RunProgress else group.state
    return None, MIN_TIME, MIN_TIME, state, group.stamped
