"""Finding repeats: new samples that have the time and the value of a stored one.

Damage stops no writer: a sample that cannot be compared counts as new.
"""

from contextlib import suppress

import numpy as np

from rbnb.model.column import Column
from rbnb.model.errors import Damaged
from rbnb.model.times import Int64s
from rbnb.store.late.comparison import Bools, matches
from rbnb.store.late.lookup import fragments_near, has_time_in
from rbnb.store.late.search import Search
from rbnb.store.ring.channel_view import ChannelView


def stored_already(view: ChannelView, column: Column, by_time: Search) -> Bools:
    """Return for each of some sorted samples whether the view has one like it.

    `by_time` is the search for their times.
    """
    found, places = np.zeros(len(column), bool), np.flatnonzero(by_time.may_hold)
    if not len(places):
        return found
    by_value = by_time.of_values(view.name, places)
    may_be_held, is_held = by_value.sift(column.take(places))
    if view.scope.mask is None:  # an index has the hidden samples too
        found[places] = is_held
    if len(places := places[may_be_held & ~found[places]]):
        new = by_time.lows[places], column.take(places)
        found[places] = _read_and_match(view, *new, by_time, by_value)
    return found


def _read_and_match(
    view: ChannelView, times: Int64s, column: Column, by_time: Search, by_value: Search
) -> Bools:
    """Do `stored_already` by reading, and tell the searches what an index would have spared."""
    found = np.zeros(len(times), bool)
    with suppress(Damaged):
        for fragment, touches in fragments_near(view, times, times):
            if not touches:
                continue
            start = int(times.searchsorted(fragment.first_time))
            stop = int(times.searchsorted(fragment.last_time, "right"))
            wanted = times[start:stop]
            with suppress(Damaged):
                # Most late samples have new times, and then no values need to be read.
                if not has_time_in(timing := fragment.read_timing(), wanted, wanted):
                    by_time.missed(timing.count)
                    continue
                new, unmatched = (wanted, column.slice(start, stop)), timing.count
                for stored in view.read(fragment, int(wanted[0]), int(wanted[-1])):
                    is_repeat, is_repeated = matches(*new, stored.timing.times, stored.column)
                    found[start:stop] |= is_repeat
                    unmatched -= int(is_repeated.sum())
                if unmatched:
                    by_value.missed(unmatched)
    return found
