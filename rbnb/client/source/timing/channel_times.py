"""Where each of a source's channels stands in time, kept by the group that it was last flushed in.

Channels that come together again and again have one intact group, which is found by their names.
Where each frame has another few channels, it is mostly enough to know that the frame is later than
all others. So new groups wait in a list, and are filed under their channels only when it is not.
"""

from collections.abc import Hashable, Iterable, Mapping
from itertools import repeat
from operator import attrgetter
from typing import Any

from rbnb.client.source.frames.arguments import When
from rbnb.client.source.frames.channels import Channels
from rbnb.client.source.frames.groups import Group
from rbnb.client.source.timing.clock import NOTABLE
from rbnb.client.source.timing.pauses import OpenRun, exact_rate
from rbnb.client.source.timing.stamper import Lead, Progress, State, goes_on
from rbnb.model.clocks import ArrivalTime
from rbnb.model.times import MIN_TIME

_MAX_UNFILED = 256


def _standing_at(last: int, state: State = None) -> Group:
    """A group that only tells a time."""
    group = Group((), (), [], {})
    group.last, group.state, group.stamped, group.allow_future = last, state, False, False
    return group


_UNWRITTEN = _standing_at(MIN_TIME)


class Standings:
    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self.intact: dict[tuple[Any, ...], Group] = {}  # by their keys
        self._in_intact: set[str] = set()
        self._group_of: dict[str, Group] = {}
        self._unfiled: list[Group] = []
        self._newest = _standing_at(MIN_TIME)  # no channel outside the intact groups is later

    def last_of(self, name: str) -> int:
        self._file()
        return self._group_of.get(name, _UNWRITTEN).last

    def bound_for(self, group: Group) -> Group | None:
        """One that is no earlier than any channel of a new group, if that is quick to tell."""
        if self._unfiled and self._unfiled[-1].keys == group.keys:
            return None  # it repeats, and is to become intact
        return self._newest if not self.intact or self._in_intact.isdisjoint(group.names) else None

    def common_past(
        self, group: Group, when: When, count: int, now: int
    ) -> tuple[Group, list[Hashable] | None]:
        """For the channels of a new group: an earlier one that can stand for them all.

        If they need different times, it also gives a sort for each, by which to divide them.
        """
        self._file()
        each_ones = [*map(self._group_of.get, group.names, repeat(_UNWRITTEN))]
        sorts: dict[Group, Hashable] = dict.fromkeys(each_ones)
        group.earlier = sorts
        time, times, rate, gap = when
        automatic, earliest = time is None and (times is None or type(times) is ArrivalTime), now
        if rate is not None and automatic:
            _, period, denominator = exact_rate(rate)
            earliest -= count * period // denominator + NOTABLE
        for each in sorts:
            if not count:
                sorts[each] = each.last, each.state
            elif automatic and not gap and goes_on(each.state, rate):
                sorts[each] = each.state
            else:
                each.end_run()
                if automatic and each.last > earliest:
                    sorts[each] = each.last
        divided = [*map(sorts.__getitem__, each_ones)] if len({*sorts.values()}) > 1 else None
        return max(sorts, key=attrgetter("last")), divided

    def keep(self, group: Group) -> None:
        """A new group's frame is accepted. It can become intact only if its channels have types."""
        self._unfiled.append(group)
        if len(self._unfiled) > _MAX_UNFILED:
            self._file()
        if earlier := group.earlier:
            group.earlier = ()
            self.break_up(earlier)
            is_repeat = len(earlier) == 1 and next(iter(earlier)).keys == group.keys
            if is_repeat and all(map(self._channels.slots.__contains__, group.names)):
                self.intact[group.keys], group.intact = group, True
                self._in_intact.update(group.names)
                return
        self._raise_newest(group)

    def break_up(self, groups: Iterable[Group]) -> None:
        for group in groups:
            if group.intact:
                group.intact = group.takes_rows = False
                self.intact.pop(group.keys, None)
                self._in_intact.difference_update(group.names)
                self._raise_newest(group)

    def adopt(
        self, last_times: Mapping[str, int], written: int | None, retyped: list[str], horizon: int
    ) -> None:
        """Learn the ring's last times. `written` is when it was last written, if that is known."""
        for group in self._all():
            group.note_verdict()
            if group.last > horizon and not group.allow_future:  # its frames will be refused
                group.last, group.state = MIN_TIME, None
        overtaken = [name for name, last in last_times.items() if last > self.last_of(name)]
        self.break_up({self._group_of.get(name, _UNWRITTEN) for name in (*overtaken, *retyped)})
        lasts = {last_times[name] for name in overtaken}
        groups = {
            at: _standing_at(at, None if written is None else Lead(at, written)) for at in lasts
        }
        self._group_of.update({name: groups[last_times[name]] for name in overtaken})
        self._find_newest()

    def shift(self, by: int, leads: Mapping[str, int]) -> None:
        """Provisional stamps have been moved, some by a lead too."""
        moved: dict[OpenRun, OpenRun] = {}
        for group in (each for each in self._all() if each.stamped):
            group.note_verdict()
            group.last += by
            if type(state := group.state) is Progress:
                run = moved.setdefault(state.run, state.run.moved(by))
                if state.run.doubt and not run.doubt:
                    state.run.doubt.go_on_in(run, by)
                drift = state.drift and state.drift._replace(since=state.drift.since + by)
                group.state = state._replace(run=run, drift=drift)
            else:
                group.state = None
        for name, lead in leads.items():
            self.break_up([group := self._group_of[name]])
            group.end_run()
            last = group.last + lead * group.stamped
            self._group_of[name] = _standing_at(last, Lead(last, group.last))
        self._find_newest()

    def _all(self) -> set[Group]:
        self._file()
        return {*self._group_of.values()}

    def _file(self) -> None:
        if len(self._unfiled) == 1:
            self._group_of.update(zip(self._unfiled[0].names, repeat(self._unfiled[0])))
        elif self._unfiled:
            filed: set[str] = set()
            for group in reversed(self._unfiled):
                if not filed.issuperset(group.names):
                    self._group_of.update(zip({*group.names} - filed, repeat(group)))
                    filed.update(group.names)
                    if len(filed) == len(self._channels):
                        break
        self._unfiled.clear()

    def _find_newest(self) -> None:
        self._newest.last = MIN_TIME
        for group in self._all():
            if not group.intact:
                self._raise_newest(group)

    def _raise_newest(self, group: Group) -> None:
        last = group.last
        if (state := group.state) is not None and type(state) is Progress and state.lag:
            last += max(state.lag, 0)  # a verdict may yet move it that far
        if last > self._newest.last:
            self._newest.last = last
