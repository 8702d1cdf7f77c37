"""Keeps the last time of each of a source's channels, which its next samples must not precede.

A channel's time is kept in the `ChannelGroup` that it was last flushed in. Two cases are fast:

- Channels that are flushed together repeatedly have one reusable group, found by their names.
- If each frame has different channels, it is usually enough to know that the frame is later than
  all others. So new groups wait in a list. They are indexed by channel only when an exact last time
  is needed, or the list has grown long.
"""

from collections.abc import Hashable, Iterable, Mapping
from itertools import repeat
from operator import attrgetter
from typing import Any

from rbnb.client.source.frames.arguments import When
from rbnb.client.source.frames.channels import Channels
from rbnb.client.source.frames.groups import ChannelGroup
from rbnb.client.source.timing.clock import NOTABLE
from rbnb.client.source.timing.pauses import OpenRun, exact_rate
from rbnb.client.source.timing.stamper import Lead, RunProgress, State, continues_run
from rbnb.model.clocks import ArrivalTime
from rbnb.model.times import MIN_TIME

_MAX_UNINDEXED = 256


def _placeholder(last: int, state: State = None) -> ChannelGroup:
    """Return a group with no channels, which only holds a time and a state."""
    group = ChannelGroup((), (), [], {})
    group.last, group.state, group.stamped, group.allow_future = last, state, False, False
    return group


_UNWRITTEN = _placeholder(MIN_TIME)  # the group of a channel that has no samples yet


class ChannelTimes:
    """Finds the group that holds each channel's last time and the state of its run."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self.reusable: dict[tuple[Any, ...], ChannelGroup] = {}  # by their keys
        self._in_reusable: set[str] = set()  # the names of their channels
        self._group_of: dict[str, ChannelGroup] = {}
        self._unindexed: list[ChannelGroup] = []
        # Holds an upper bound on the last times of all channels outside the reusable groups.
        self._newest = _placeholder(MIN_TIME)

    def last_of(self, name: str) -> int:
        self._index()
        return self._group_of.get(name, _UNWRITTEN).last

    def bound_for(self, group: ChannelGroup) -> ChannelGroup | None:
        """Return a placeholder whose time is an upper bound on the last times of a new group.

        Returns None if the caller must use the slower `predecessor` instead.
        """
        if self._unindexed and self._unindexed[-1].keys == group.keys:
            return None  # it repeats the last group, and is to become reusable
        is_apart = not self.reusable or self._in_reusable.isdisjoint(group.names)
        return self._newest if is_apart else None

    def predecessor(
        self, group: ChannelGroup, when: When, count: int, now: int
    ) -> tuple[ChannelGroup, list[Hashable] | None]:
        """Return the latest of the groups in which a new group's channels were last flushed.

        If the channels need different times, as when they are in different runs, this also returns
        a label for each channel. The caller must then split the group by those labels.
        """
        self._index()
        previous = [*map(self._group_of.get, group.names, repeat(_UNWRITTEN))]
        labels: dict[ChannelGroup, Hashable] = dict.fromkeys(previous)
        group.earlier = labels
        time, times, rate, gap = when
        automatic, earliest = time is None and (times is None or type(times) is ArrivalTime), now
        if rate is not None and automatic:
            _, period, denominator = exact_rate(rate)
            earliest -= count * period // denominator + NOTABLE
        for each in labels:
            if not count:
                labels[each] = each.last, each.state
            elif automatic and not gap and continues_run(each.state, rate):
                labels[each] = each.state
            else:
                each.end_run()
                if automatic and each.last > earliest:
                    labels[each] = each.last
        split = [*map(labels.__getitem__, previous)] if len({*labels.values()}) > 1 else None
        return max(labels, key=attrgetter("last")), split

    def keep(self, group: ChannelGroup) -> None:
        """Record a new group whose frame was accepted.

        The group becomes reusable if it repeats the previous group of its channels, and all the
        channels have types.
        """
        self._unindexed.append(group)
        if len(self._unindexed) > _MAX_UNINDEXED:
            self._index()
        if earlier := group.earlier:
            group.earlier = ()
            self.retire(earlier)
            is_repeat = len(earlier) == 1 and next(iter(earlier)).keys == group.keys
            if is_repeat and all(map(self._channels.encoders.__contains__, group.names)):
                self.reusable[group.keys], group.reusable = group, True
                self._in_reusable.update(group.names)
                return
        self._update_newest(group)

    def retire(self, groups: Iterable[ChannelGroup]) -> None:
        """Stop reusing these groups. They keep the last time of their channels."""
        for group in groups:
            if group.reusable:
                group.reusable = group.takes_rows = False
                self.reusable.pop(group.keys, None)
                self._in_reusable.difference_update(group.names)
                self._update_newest(group)

    def adopt(
        self, last_times: Mapping[str, int], written: int | None, retyped: list[str], horizon: int
    ) -> None:
        """Take over the ring's last times, where they are later than the source's own.

        `written` is when the ring was last written, if that is known. `retyped` names the channels
        whose types have changed, and `horizon` is the latest time that the server accepts.
        """
        for group in self._all():
            group.note_verdict()
            if group.last > horizon and not group.allow_future:  # its frames will be refused
                group.last, group.state = MIN_TIME, None
        overtaken = [name for name, last in last_times.items() if last > self.last_of(name)]
        self.retire({self._group_of.get(name, _UNWRITTEN) for name in (*overtaken, *retyped)})
        lasts = {last_times[name] for name in overtaken}
        groups = {
            at: _placeholder(at, None if written is None else Lead(at, written)) for at in lasts
        }
        self._group_of.update({name: groups[last_times[name]] for name in overtaken})
        self._recompute_newest()

    def shift(self, by: int, leads: Mapping[str, int]) -> None:
        """Move the provisional last times by `by`, and those in `leads` by that much more."""
        moved: dict[OpenRun, OpenRun] = {}
        for group in (each for each in self._all() if each.stamped):
            group.note_verdict()
            group.last += by
            if type(state := group.state) is RunProgress:
                run = moved.setdefault(state.run, state.run.moved(by))
                if state.run.jump and not run.jump:
                    state.run.jump.continue_in(run, by)
                drift = state.drift and state.drift._replace(since=state.drift.since + by)
                group.state = state._replace(run=run, drift=drift)
            else:
                group.state = None
        for name, lead in leads.items():
            self.retire([group := self._group_of[name]])
            group.end_run()
            last = group.last + lead * group.stamped
            self._group_of[name] = _placeholder(last, Lead(last, group.last))
        self._recompute_newest()

    def _all(self) -> set[ChannelGroup]:
        self._index()
        return {*self._group_of.values()}

    def _index(self) -> None:
        """Move the unindexed groups into `_group_of`, which has each channel's newest group."""
        if len(self._unindexed) == 1:
            self._group_of.update(zip(self._unindexed[0].names, repeat(self._unindexed[0])))
        elif self._unindexed:
            indexed: set[str] = set()
            for group in reversed(self._unindexed):
                if not indexed.issuperset(group.names):
                    self._group_of.update(zip({*group.names} - indexed, repeat(group)))
                    indexed.update(group.names)
                    if len(indexed) == len(self._channels):
                        break
        self._unindexed.clear()

    def _recompute_newest(self) -> None:
        self._newest.last = MIN_TIME
        for group in self._all():
            if not group.reusable:
                self._update_newest(group)

    def _update_newest(self, group: ChannelGroup) -> None:
        """Move the bound in `_newest` forward to cover this group's last time."""
        last = group.last
        if (state := group.state) is not None and type(state) is RunProgress and state.lag:
            last += max(state.lag, 0)  # if its lag proves to be a pause, the run moves this far
        if last > self._newest.last:
            self._newest.last = last
