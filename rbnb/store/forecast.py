"""Forecasts for `rbnb status`: how much time a ring will hold, and when the disk will be full."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rbnb.model.limits import UNLIMITED
from rbnb.model.times import SECOND
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import BlockHeader
from rbnb.system.clocks import ClockReading

# A source counts as stopped if it has sent no frame for this many of its usual intervals.
_QUIET_INTERVALS = 10
# Below this many frames a second, the recent rate is unreliable, and the ring's average is used.
_MIN_RECENT_RATE = 1


class Forecast(NamedTuple):
    """What to expect of one ring, if its source goes on as it has."""

    holds: float | None = None  # seconds of samples at its limits; None if that is not known yet
    growth: float = 0  # bytes a second on disk
    to_grow: float = 0  # bytes, until it reaches a limit


def forecast_ring(
    ring: Ring, oldest: BlockHeader, now: ClockReading, recent_rate: float
) -> Forecast:
    """Estimate the ring's history and disk growth.

    `oldest` is the header of the ring's first block, and `recent_rate` is in frames a second.
    """
    limits, frames = ring.limits, ring.end - ring.floor
    samples = ring.sample_bytes + ring.expired_bytes
    size = samples + ring.time_bytes
    # The factor by which the ring can grow before it reaches a limit on frames or bytes.
    growth_factor = min(
        _or_inf(limits.frames) / frames,
        _or_inf(limits.max_bytes) / max(size if limits.counts_times else samples, 1),
    )
    max_age = _or_inf(limits.max_age) / SECOND
    seconds_held = (max(ring.catalog.last_times().values(), default=0) - oldest.times[0]) / SECOND
    # With one sample in each frame, n frames span only n - 1 intervals. Add the missing one.
    single_samples = all(track.samples <= len(oldest.sizes) for track in oldest.tracks)
    seconds_held *= frames / max(frames - 1, 1) if single_samples else 1
    holds = min(seconds_held * growth_factor, max_age) if seconds_held > 0 else None

    rate = recent_rate if recent_rate >= _MIN_RECENT_RATE else _usual_rate(ring, oldest, now)
    if not (ring.archived and rate):
        return Forecast(holds)
    most_frames = min(frames * growth_factor, rate * max_age)
    each = max(size - ring.saved_bytes, 1) / frames  # on disk
    return Forecast(holds, rate * each, max(most_frames - frames, 0) * each)


def seconds_until_full(room: int, forecasts: Iterable[Forecast]) -> float | None:
    """Return when the rings will have used up `room`, or None if all reach their limits first."""
    growing = sorted((each.to_grow / each.growth, each.growth) for each in forecasts if each.growth)
    seconds, left, growth = 0.0, float(room), sum(rate for _, rate in growing)
    for until, rate in growing:
        if growth * (until - seconds) > left:
            return seconds + left / growth
        seconds, left, growth = until, left - growth * (until - seconds), growth - rate
    return None


def _usual_rate(ring: Ring, oldest: BlockHeader, now: ClockReading) -> float:
    """Return the frames a second over all that the ring holds, or 0 if its source has stopped."""
    intervals = ring.end - ring.floor - 1
    quiet = ring.age(ring.clock.arrival, now) / SECOND
    seconds = ring.clock.age_of(int(oldest.arrivals[0])) / SECOND
    is_active = seconds > 0 and quiet * intervals <= _QUIET_INTERVALS * seconds
    return intervals / seconds if is_active else 0


def _or_inf(limit: int) -> float:
    return math.inf if limit == UNLIMITED else limit
