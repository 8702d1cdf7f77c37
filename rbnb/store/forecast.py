"""Forecasts for `rbnb status`: how much time a ring will hold, and when the disk will be full."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from rbnb.model.limits import UNLIMITED
from rbnb.model.times import SECOND
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import BlockHeader
from rbnb.system.clocks import ClockReading

# A ring has stopped if it has had no frame for so many of its usual intervals.
_QUIET_INTERVALS = 10
# A ring that is slower than this has too few frames in the last seconds to tell its rate.
_FEW_A_SECOND = 1


class Forecast(NamedTuple):
    """What to expect of one ring, if its source goes on as it has."""

    holds: float | None = None  # seconds of samples at its limits; None if that is not known yet
    growth: float = 0  # bytes a second on disk
    to_grow: float = 0  # bytes, until it reaches a limit


def forecast_ring(
    ring: Ring, oldest: BlockHeader, now: ClockReading, frames_a_second: float
) -> Forecast:
    """`oldest` is the header of the ring's first block, and `frames_a_second` its recent rate."""
    limits, frames = ring.limits, ring.end - ring.floor
    samples = ring.sample_bytes + ring.expired_bytes
    size = samples + ring.time_bytes
    # How many times the frames in its blocks would fit its limits on frames and bytes.
    fits = min(
        _or_inf(limits.frames) / frames,
        _or_inf(limits.max_bytes) / max(size if limits.counts_times else samples, 1),
    )
    max_age = _or_inf(limits.max_age) / SECOND
    span = (max(ring.catalog.last_times().values(), default=0) - oldest.times[0]) / SECOND
    # Frames of one sample each have one interval fewer than there are frames.
    is_sparse = all(track.samples <= len(oldest.sizes) for track in oldest.tracks)
    span *= frames / max(frames - 1, 1) if is_sparse else 1
    holds = min(span * fits, max_age) if span > 0 else None

    rate = frames_a_second if frames_a_second >= _FEW_A_SECOND else _usual_rate(ring, oldest, now)
    if not (ring.archived and rate):
        return Forecast(holds)
    most_frames = min(frames * fits, rate * max_age)
    return Forecast(holds, rate * size / frames, max(most_frames - frames, 0) * size / frames)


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
