"""Keeps each channel's newest time, to tell which samples are late, and the state of its run.

Both are kept in the `ChannelGroup` that the channel was last flushed in. Two cases are fast:

- Channels that are flushed together repeatedly have one reusable group, found by their names.
- If each frame has different channels, it is usually enough to know that the frame is later than
  all others. So new groups wait in a list. They are indexed by channel only when an exact time
  is needed, or the list has grown long.
"""

from collections.abc import Hashable, Iterable, Mapping
from itertools import repeat
from typing import Any

from rbnb.client.source.frames.arguments import When
from rbnb.client.source.frames.channels import Channels
from rbnb.client.source.frames.groups import ChannelGroup
from rbnb.client.source.timing.clock import NOTABLE
from rbnb.client.source.timing.pauses import OpenRun, exact_rate
from rbnb.client.source.timing.stamper import RunProgress, continues_run, end_of_run
from rbnb.model.times import MIN_TIME

_MAX_UNINDEXED = 256
_UNWRITTEN = ChannelGroup((), (), [], {})  # the group of a channel that was never flushed


class ChannelTimes:
    """Passes what is known of each channel's times on from one of its groups to the next."""

    def __init__(self, channels: Channels) -> None:
        self._channels = channels
        self.reusable: dict[tuple[Any, ...], ChannelGroup] = {}  # by their keys
        self._in_reusable: set[str] = set()  # the names of their channels
        self._group_of: dict[str, ChannelGroup] = {}
        self._unindexed: list[ChannelGroup] = []
        # The newest times that a channel's group may lack: those that the ring had at first, and
        # those from before a late frame.
        self._floors: dict[str, int] = {}
        # Upper bounds on the times and on the stamps of all channels outside the reusable groups.
        self._newest = self._stamp = MIN_TIME

    def was_flushed(self, name: str) -> bool:
        self._index()
        return name in self._group_of

    def newest_of(self, name: str) -> int:
        self._index()
        return max(self._group_of.get(name, _UNWRITTEN).last, self._floors.get(name, MIN_TIME))

    def inherit_bounds(self, group: ChannelGroup) -> bool:
        """Give a new group upper bounds on its channels' times, and return whether that worked.

        If not, or if its frame is not later than the bounds, the caller must use `inherit`.
        """
        if self._unindexed and self._unindexed[-1].keys == group.keys:
            return False  # it repeats the last group, and is to become reusable
        group.floor, group.stamp = self._newest, self._stamp
        return not self.reusable or self._in_reusable.isdisjoint(group.names)

    def inherit(
        self, group: ChannelGroup, when: When, count: int, now: int
    ) -> list[Hashable] | None:
        """Give a new group the times and the run of the groups that its channels were last in.

        If the channels need different times, as when they are in different runs, this returns a
        label for each channel. The caller must then split the group by those labels.
        """
        self._index()
        previous = [*map(self._group_of.get, group.names, repeat(_UNWRITTEN))]
        labels: dict[ChannelGroup, Hashable] = dict.fromkeys(previous)
        group.earlier = labels
        time, _, rate, gap = when
        earliest = None  # where a run that the clock places could begin
        if rate is not None and time is None:
            _, period, denominator = exact_rate(rate)
            earliest = now - count * period // denominator - NOTABLE
        floor = max(map(self._floors.get, group.names, repeat(MIN_TIME)))
        stamp = MIN_TIME
        for each in labels:
            state = each.state
            if not count or (earliest is not None and not gap and continues_run(state, rate)):
                labels[each] = state
            elif state is not None:
                each.end_run()
                if earliest is not None and (end := end_of_run(state, now)) > earliest:
                    labels[each] = end
            floor = each.last if each.last > floor else floor
            stamp = each.stamp if each.stamp > stamp else stamp
        if len({*labels.values()}) > 1:
            return [*map(labels.__getitem__, previous)]
        group.floor, group.stamp = floor, stamp
        group.state, group.stamped = previous[0].state, previous[0].stamped
        return None

    def keep(self, group: ChannelGroup) -> None:
        """Record a new group whose frame was accepted.

        The group becomes reusable if it repeats the previous group of its channels, and all the
        channels have types.
        """
        earlier, group.earlier = group.earlier, ()
        if group.last < group.floor:
            floors = self._floors
            for name, before in zip(group.names, map(self._group_of.get, group.names), strict=True):
                if before and before.last > floors.get(name, MIN_TIME):
                    floors[name] = before.last
        self._unindexed.append(group)
        if len(self._unindexed) > _MAX_UNINDEXED:
            self._index()
        if earlier:
            self.retire(earlier)
            is_repeat = len(earlier) == 1 and next(iter(earlier)).keys == group.keys
            if is_repeat and all(map(self._channels.encoders.__contains__, group.names)):
                self.reusable[group.keys], group.reusable = group, True
                self._in_reusable.update(group.names)
                return
        self._raise_bounds(group)

    def retire(self, groups: Iterable[ChannelGroup]) -> None:
        """Stop reusing these groups. They keep the times of their channels."""
        for group in groups:
            if group.reusable:
                group.reusable = group.takes_rows = False
                self.reusable.pop(group.keys, None)
                self._in_reusable.difference_update(group.names)
                self._raise_bounds(group)

    def retire_channels(self, names: Iterable[str]) -> None:
        self._index()
        self.retire({self._group_of.get(name, _UNWRITTEN) for name in names})

    def adopt(self, newest: Mapping[str, int], horizon: int) -> None:
        """Take over the ring's newest times, where they are later than the source's own.

        `horizon` is the latest time that the server accepts.
        """
        self._floors = dict(newest)
        for group in self._all():
            group.note_verdict()
            if group.last > horizon and not group.allow_future:  # its frames will be refused
                group.last, group.state = MIN_TIME, None
            group.floor = max(map(newest.get, group.names, repeat(MIN_TIME)))
        self._newest, self._stamp = max(newest.values(), default=MIN_TIME), MIN_TIME
        for group in self._all():
            if not group.reusable:
                self._raise_bounds(group)

    def shift(self, by: int) -> None:
        """Move the provisional stamps by `by`. Call `adopt` next."""
        moved: dict[OpenRun, OpenRun] = {}
        for group in self._all():
            group.stamp += by if group.stamp > MIN_TIME else 0
            if not group.stamped:
                continue
            group.last = group.stamp
            if type(state := group.state) is RunProgress:
                run = moved.setdefault(state.run, state.run.moved(by))
                if state.run.jump and not run.jump:
                    state.run.jump.continue_in(run, by)
                drift = state.drift and state.drift._replace(since=state.drift.since + by)
                group.state = state._replace(run=run, drift=drift)
            else:
                group.state = None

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

    def _raise_bounds(self, group: ChannelGroup) -> None:
        """Move the bounds forward to cover this group."""
        last = group.last
        if (state := group.state) is not None and type(state) is RunProgress and state.lag:
            last += max(state.lag, 0)  # if its lag proves to be a pause, the run moves this far
        if last > self._newest:
            self._newest = last
        if group.stamp > self._stamp:
            self._stamp = group.stamp
