"""Working out what metadata late frames bring to their own times, and how far around them.

Metadata holds for stretches of time. New samples may relabel only the gap in which they lie, so
that no other sample changes its unit.
"""

from collections.abc import Iterable

import numpy as np

from rbnb.model.block import BACKFILL, Block
from rbnb.model.channel import MIXED_UNIT, Channel
from rbnb.model.errors import InvalidFrame, with_hint
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time
from rbnb.model.timing import Timing
from rbnb.model.window import overlaps
from rbnb.store.late.policy import LateMode, LatePolicy
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.metadata import Period
from rbnb.store.ring.view import RingView

_MAX_GAPS = 16  # that one append of a mirror labels one by one, in each channel


def relabelled(
    block: Block, policy: LatePolicy, view: RingView
) -> list[tuple[str, Channel, Period]]:
    """Return the changes of metadata that a block's samples need."""
    changes = list[tuple[str, Channel, Period]]()
    # In a copy, the mirror is the live writer, whatever the session calls itself.
    is_backfill = bool(block.flagged(BACKFILL)[0]) or view.ring.is_copy
    for track in block.tracks:
        times = Period(*track.timing.limits)
        for name in track.names:
            if policy.mode is LateMode.COPY:
                found = _from_origin(view, name, policy, track.timing)
            else:
                found = _from_writer(view, name, policy, times, is_backfill)
            changes += [(name, *each) for each in found]
    return changes


def over_dropped(
    changes: Iterable[tuple[str, Channel, Period]], ring: RingView
) -> tuple[str, int, int] | None:
    """Return where these changes relabel dropped samples, which a mirror's copy may still hold.

    That is a channel, or "" if there are several, and the first and the last time.
    """
    found = []
    for name, change, period in changes:
        view = ring.channel(name)
        dropped = view.dropped_times
        if overlaps(dropped, *period) and _differs(name, view.channel, change, period):
            found.append((name, max(period.low, dropped[0][0]), min(period.high, dropped[-1][1])))
    if not found:
        return None
    names, lows, highs = zip(*found, strict=True)
    return names[0] if len(set(names)) == 1 else "", min(lows), max(highs)


def other_unit(view: ChannelView, unit: str | None, times: Period) -> str | None:
    """Return a unit other than this one that samples at these times have, if there is any."""
    units = view.channel.of_samples(*times, view.first_from).units if unit is not None else ()
    return next((each for each in units if each != unit), None)


def _from_writer(
    ring: RingView, name: str, policy: LatePolicy, times: Period, is_backfill: bool
) -> list[tuple[Channel, Period]]:
    """Label samples with what their session has declared.

    A leased writer's frames bring a change that it has just made, which no sample has yet.
    """
    catalog, replaces = ring.ring.catalog, policy.mode is LateMode.REPLACE
    channel, change = catalog.channels[name], policy.declared.get(name)
    is_fresh = channel.history and channel.history[-1][0] == catalog.from_now(name).low
    if is_fresh and not policy.leaseless:
        # Once a frame in order has the change, late ones are labelled by their times.
        is_taken = times.high >= channel.history[-1][0] and not replaces
        change = None if is_taken else channel.metadata
    if not (change and _differs(name, channel, change, times)):
        return []
    view = ring.channel(name)
    if replaces or view.first_from(times.low, until=times.high) is None:
        # What comes after a backfill is the live writer's, whose metadata it must leave alone.
        return [(change, _gap_around(view, times, to_the_end=not is_backfill))]
    # Among stored samples they bring only their unit, which must be that of those.
    if other := other_unit(view, change.unit, times):
        cause = (
            f"channel {name!r} has samples in {other!r} from {format_time(times.low)} to"
            f" {format_time(times.high)}, so it cannot take others in {change.unit!r} among them"
        )
        raise with_hint(InvalidFrame(cause), "; convert them, or replace the stored ones")
    return [(Channel(unit=change.unit), times)]


def _from_origin(
    ring: RingView, name: str, policy: LatePolicy, timing: Timing
) -> list[tuple[Channel, Period]]:
    """Label an origin's samples at the times for which a copy keeps metadata of its own.

    Each gap in which they lie gets the origin's. A mirror's frames cannot be refused, so where they
    lie too closely among samples in another unit, neither unit holds.
    """
    kept, origin = ring.ring.catalog.provenance_of(name).kept, policy.declared.get(name)
    if origin is None or not overlaps(kept, *timing.limits):
        return []
    view, times, changes = ring.channel(name), np.sort(timing.times), []
    times = times[np.any([(low <= times) & (times <= high) for low, high in kept], axis=0)]
    for step in range(_MAX_GAPS, -1, -1):
        if not len(times):
            break
        own = Period(int(times[0]), int(times[0] if step else times[-1]))
        if view.first_from(own.low, until=own.high) is None:
            own = _gap_around(view, own, to_the_end=False)
            changes.append((origin, own))
        elif origin.during(*own).units not in ([], view.channel.during(*own).units):
            changes.append((Channel(unit=MIXED_UNIT), own))
        times = times[times > own.high]
    return changes


def _differs(name: str, channel: Channel, change: Channel, times: Period) -> bool:
    return any(each.updated(name, change) != each for _, each in channel.during(*times).versions)


def _gap_around(view: ChannelView, times: Period, *, to_the_end: bool) -> Period:
    """Widen some times up to the nearest samples or, if allowed, over all that is to come."""
    view = view.with_hidden()
    before, after = view.last_until(times.low - 1), view.first_from(times.high + 1)
    last = after - 1 if after is not None else MAX_TIME if to_the_end else times.high
    return Period(MIN_TIME if before is None else before + 1, last)
