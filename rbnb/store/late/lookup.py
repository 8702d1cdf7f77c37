"""Finding a channel's fragments near some times, without visiting all the others."""

from collections.abc import Iterator

import numpy as np

from rbnb.model.times import Int64s
from rbnb.model.timing import Timing
from rbnb.store.layers.fragment import Fragment
from rbnb.store.ring.channel_view import ChannelView


def fragments_near(
    view: ChannelView, lows: Int64s, highs: Int64s
) -> Iterator[tuple[Fragment, bool]]:
    """Yield fragments, each with whether it touches one of these rising ranges of time.

    All that do are yielded. Of those that lie wholly between two ranges, only each layer's first
    is, which tells a replacement that something is held there.
    """
    for layer in view.layers():
        fragments = layer.forward((int(lows[0]), 0))
        while (fragment := next(fragments, None)) and fragment.first_time <= highs[-1]:
            following = int(lows[highs.searchsorted(fragment.first_time)])
            touches = following <= fragment.last_time
            if fragment.last_frame >= view.scope.first:
                yield fragment, touches
            elif not touches:
                continue  # an expired one, which says nothing of those after it
            if not touches:
                fragments = layer.forward((following, 0))


def has_time_in(timing: Timing, lows: Int64s, highs: Int64s) -> bool:
    """Return whether any of these times lies in one of these rising ranges."""
    timing = timing if timing.is_sorted else Timing([np.sort(timing.times)])
    return bool((timing.counts_before(lows) < timing.counts_before(highs + 1)).any())
