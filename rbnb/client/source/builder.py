"""Checks each frame, and copies it into the form in which it is queued. There is no I/O here.

Every form of `flush` comes as parts. A part's values are converted by its channels' slots, and its
times are placed by the stamper. Only when all parts have passed does any state change, so a frame
that is refused leaves no trace.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from rbnb.client.source.arguments import Part, When
from rbnb.client.source.channels import Channels, check_once_each
from rbnb.client.source.clock import NOTABLE, Clock
from rbnb.client.source.frames import Piece, measure
from rbnb.client.source.groups import Group
from rbnb.client.source.pauses import Doubt, OpenRun
from rbnb.client.source.rows import RowPacker
from rbnb.client.source.slots import Slot
from rbnb.client.source.stamping import (
    Lead,
    Placement,
    Progress,
    Stamper,
    State,
    given_run,
    given_times,
    goes_on,
    rate_of,
)
from rbnb.model.channel import Channel
from rbnb.model.clocks import Arrival
from rbnb.model.errors import InvalidArgument, InvalidFrame
from rbnb.model.times import MAX_AHEAD, MAX_TIME, MIN_TIME, SECOND, format_time, to_time, to_times
from rbnb.model.timing import Timing, going_back, out_of_range, too_far_ahead

# A part that has passed: its group, its piece of the frame unless it has no sample, where it is
# placed in time, and whether the clock has placed it.
_Placed: TypeAlias = tuple[Group, Piece | None, Placement, bool]

_LAST = attrgetter("last")


class Builder:
    """Not thread-safe: a source calls it under its lock."""

    def __init__(
        self, source: str, clock: Clock, warn: Callable[[str], object], *, track_clock: bool = False
    ) -> None:
        self.channels = Channels()
        self.stamper = Stamper(source, clock, warn, track_clock=track_clock)
        self.packer: RowPacker | None = None  # for the dict that was last repeated
        self.doubts: list[Doubt] = []  # about runs of the last frame
        # Until the clock is settled, for each channel of the last frame: its first time there if
        # that is a stamp, and None if it was given.
        self.stamps: dict[str, int | None] = {}
        self._clock = clock
        self._groups: dict[tuple[Any, ...], Group] = {}  # those that are intact, by their keys

    def build(self, parts: list[Part], now: int, allow_future: bool) -> tuple[list[Piece], int]:
        """The frame, and its size in the queue. It has no piece if it has no sample."""
        placed: list[_Placed] = []
        try:
            for keys, values, when in parts:
                if type(when[1]) is Timing:
                    values = self.channels.stage_series(keys, values)
                if keys:
                    self._place(keys, values, when, now, allow_future, placed)
            if len(placed) > 1:
                check_once_each(slot for each in placed for slot in each[0].slots)
            pieces = [piece for _, piece, _, _ in placed if piece]
            size = measure(pieces)
            if self.channels.staged:
                self.channels.commit()
        except BaseException:
            self.channels.roll_back()
            raise
        self._accept(placed, allow_future)
        if not self._clock.settled:
            self.stamps = {
                slot.name: placement[1] if stamped else None
                for group, piece, placement, stamped in placed
                for slot in (group.slots if piece else ())
            }
        elif len(placed) == 1 and placed[0][0].takes_rows:
            _, values, (_, times, _, _) = parts[0]
            if times is None and type(values) is list:
                self.packer = placed[0][0].packer_for(values) or self.packer
        return pieces, size

    def adopt(
        self,
        channels: Mapping[str, Channel],
        last_times: Mapping[str, int],
        written: int | None = None,
    ) -> None:
        """Learn what the ring holds. Queued frames that contradict it are left to screening.

        `written` is when the ring was last written, if that is known by this clock.
        """
        for group in self._all_groups():
            group.note_verdict()
            if group.last > self._clock.horizon and not group.allow_future:  # it will be refused
                group.last, group.state = MIN_TIME, None
        for slot in self.channels.adopt(channels):
            self._break(slot.group)
        overtaken: dict[int, Group] = {}
        for name, last in last_times.items():
            slot = self.channels.slots[name]
            if last > slot.group.last:
                self._break(slot.group)
                slot.group = overtaken.setdefault(last, Group())
                slot.group.last = last
                slot.group.state = None if written is None else Lead(last, written)

    def shift(self, by: int) -> None:
        """Provisional stamps have been moved. Queued frames keep the runs that they refer to."""
        moved: dict[OpenRun, OpenRun] = {}
        for group in (each for each in self._all_groups() if each.stamped):
            group.end_run()
            group.last += by
            if type(state := group.state) is Progress:
                run = moved.setdefault(state.run, OpenRun(state.run.anchor + by, state.run.rate))
                drift = state.drift and state.drift._replace(since=state.drift.since + by)
                group.state = state._replace(run=run, drift=drift)
            else:
                group.state = None

    def _place(
        self,
        keys: tuple[Any, ...],
        values: Any,
        when: When,
        now: int,
        allow_future: bool,
        placed: list[_Placed],
    ) -> None:
        """Convert a part, and find its times. Channels that cannot share those are divided."""
        many = when[1] is not None or when[2] is not None
        group = self._groups.get(keys) or Group(keys, self.channels.find(keys, values, many))
        slots = group.slots
        sorts: Sequence[Hashable] | None = None
        layout: Any = slots
        data: Any
        if type(values) is np.ndarray and (data := group.as_records(values)):
            layout, count = group.packing, len(values)
        elif many:
            columns = values.T if type(values) is np.ndarray else values
            data = [s.many[type(v)](v) for s, v in zip(slots, columns, strict=False)]
            counts = [len(chunk) // s.width for s, chunk in zip(slots, data, strict=False)]
            sorts = None if counts.count(count := counts[0]) == len(counts) else counts
        else:
            row = values[0] if type(values) is np.ndarray else values
            data, count = [s.one[type(v)](v) for s, v in zip(slots, row, strict=False)], 1
        name, before = slots[0].name, group
        try:
            if not (group.intact or sorts):
                before, sorts = _common_past(slots, when, count, now)
            if sorts:
                pass
            elif count:
                placement, stamped = self._times(name, before, when, count, now)
            else:
                placement, stamped = _after_nothing(name, before, when), before.stamped
        except InvalidFrame:
            raise
        except InvalidArgument as error:
            raise InvalidFrame(f"channel {name!r}: {error}") from None
        if sorts:
            for part in _divided(keys, values, sorts):
                self._place(*part, when, now, allow_future, placed)
            return
        times, first, last, _ = placement
        if first < before.last and first < self._obstacle(before.last, now):
            raise going_back(max(slots, key=lambda slot: slot.group.last).name, first, before.last)
        if first < MIN_TIME or last > MAX_TIME:
            raise out_of_range(name)
        latest = last if count else first if first != before.last else MIN_TIME
        if latest > self._clock.horizon and not allow_future:
            raise self._too_far_ahead(name, latest, before, stamped)
        placed.append((group, (layout, data, count, times) if count else None, placement, stamped))

    def _times(
        self, name: str, before: Group, when: When, count: int, now: int
    ) -> tuple[Placement, bool]:
        """Also says whether the clock gave them."""
        time, times, rate, gap = when
        state: Any = before.state
        if times is not None and (time is not None or rate is not None):
            raise InvalidArgument("times= cannot be combined with time= or rate=")
        if rate is not None:
            rate = rate_of(rate)
            if time is None and not gap and goes_on(state, rate):
                return self.stamper.continued(name, state, count, now), state.lag is not None
        elif gap:
            raise InvalidArgument("gap=True goes with rate=")
        if state is not None:
            before.end_run()
        if time is not None:
            if rate is not None:
                return given_run(time, rate, count), False
            time = to_time(time)
            return (time, time, time, None), False
        if times is not None and type(times) is not Arrival:
            return given_times(name, times, count), False
        last = before.last if before.last <= now else self._obstacle(before.last, now)
        if rate is not None:
            return self.stamper.new_run(name, last, count, rate, now, gap=gap), True
        return self.stamper.stamp(name, last, state, now), True

    def _obstacle(self, last: int, now: int) -> int:
        """A time that the server may yet refuse must not cost the frames after it too."""
        return MIN_TIME if last > now + MAX_AHEAD and not self._clock.settled else last

    def _too_far_ahead(self, name: str, time: int, before: Group, stamped: bool) -> InvalidFrame:
        if stamped and before.last > self._clock.horizon:
            return InvalidFrame(
                f"channel {name!r}: its last sample, at {format_time(before.last)}, is over an hour"
                " ahead of the server, and new ones cannot come before it; use another channel,"
                " clear the ring, or pass allow_future=True to go on from there"
            )
        return too_far_ahead(name, time)

    def _accept(self, placed: list[_Placed], allow_future: bool) -> None:
        self.doubts = []
        for group, piece, (_, _, last, state), stamped in placed:
            group.takes_rows = group.intact and state is None
            if not group.intact:
                self._keep(group)
            group.last, group.state, group.stamped = last, state, stamped
            group.allow_future = allow_future or (piece is None and last > self._clock.horizon)
            if type(state) is Progress and state.run.doubt:
                self.doubts.append(state.run.doubt)

    def _keep(self, group: Group) -> None:
        group.intact = True
        for slot in group.slots:
            if slot.group.intact:
                self._break(slot.group)
            slot.group = group
            if not slot.is_typed:  # its first samples will give it another slot
                group.intact = False
        if group.intact:
            self._groups[group.keys] = group

    def _break(self, group: Group) -> None:
        group.intact = group.takes_rows = False
        if self._groups.get(group.keys) is group:
            del self._groups[group.keys]

    def _all_groups(self) -> set[Group]:
        return {slot.group for slot in self.channels.slots.values()}


def _after_nothing(name: str, before: Group, when: When) -> Placement:
    """A flush with no samples, as when a driver had none, still says where the next belong."""
    time, times, rate, gap = when
    if times is not None and not isinstance(times, Timing | Arrival) and len(to_times(times)):
        raise InvalidFrame(f"channel {name!r} has no samples, but {len(times)} times")
    state: State = before.state
    if rate is not None and time is not None:
        before.end_run()
        state, anchor, _, _ = given_run(time, rate_of(rate), 0)  # type: ignore[assignment]
        return 0, anchor, before.last, state
    if gap:
        before.end_run()
    return 0, before.last, before.last, None if gap else state


def _common_past(
    slots: Sequence[Slot], when: When, count: int, now: int
) -> tuple[Group, list[Hashable] | None]:
    """For channels that were last in other groups: the one that can stand for them all.

    If they need different times, it also gives a sort for each channel, by which to divide them.
    """
    groups = {slot.group for slot in slots}
    time, times, rate, gap = when
    automatic = time is None and (times is None or type(times) is Arrival)
    earliest = now
    if rate is not None and automatic:
        rate = rate_of(rate)
        earliest -= count * SECOND // rate + NOTABLE
    sorts: dict[Group, Hashable] = {}
    for group in groups:
        if not count:
            sorts[group] = group.last, group.state
        elif group.state is not None and automatic and not gap and goes_on(group.state, rate):
            sorts[group] = group.state
        else:
            if group.state is not None:
                group.end_run()
            if group.last > earliest and automatic:
                sorts[group] = group.last
    alike = not sorts or len({sorts.get(group) for group in groups}) == 1
    return max(groups, key=_LAST), None if alike else [sorts.get(slot.group) for slot in slots]


def _divided(
    keys: tuple[Any, ...], values: Any, sorts: Sequence[Hashable]
) -> list[tuple[tuple[Any, ...], Any]]:
    places: dict[Hashable, list[int]] = {}
    for place, sort in enumerate(sorts):
        places.setdefault(sort, []).append(place)
    is_table = type(values) is np.ndarray
    return [
        (
            tuple([keys[at] for at in own]),
            values[:, own] if is_table else [values[at] for at in own],
        )
        for own in places.values()
    ]
