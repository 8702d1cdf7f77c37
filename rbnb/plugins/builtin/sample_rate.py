"""The rate of samples that have times of their own, and whether they keep to it.

A step is regular if it is within half a period of the usual one, or within its jitter. A longer one
is a gap. Only regular steps count towards the rate.
"""

import math
from fractions import Fraction

import numpy as np

from rbnb.model.times import SECOND, Int64s

SAMPLES_FOR_RATE = 256
FEWEST_FOR_RATE = 16
# Two rates that are this near count as one.
_TOLERANCE = 0.02

_WATCHED_STEPS = 64
_SIGMAS = 4
_MOST_JITTER = 0.4  # of a step, in periods
_LEAST_REGULAR_SHARE = 0.75
_SIGMA_PER_MEDIAN_DEVIATION = 1.48


class SampleRate:
    """`jitter` is how much a step varies. `wander` is the part of that which the next step does not
    make up for, as in a loop that sleeps, and so adds up. Both are in nanoseconds.
    """

    def __init__(self, rate: Fraction, jitter: float, wander: float) -> None:
        self.rate = rate
        self._period = float(SECOND / rate)
        self._jitter = jitter
        self._wander = wander
        self._leeway = _leeway(self._period, jitter)
        # How far each of the latest steps was from the period.
        self._latest: np.ndarray = np.zeros(_WATCHED_STEPS - 1)

    def following(self, before: "SampleRate", count: int) -> "SampleRate":
        """With the rate from before, if so many samples cannot tell that from its own."""
        chance = _SIGMAS * max(self._wander, before._wander) / self._period * math.sqrt(2 / count)
        if is_near(self.rate, before.rate, chance):
            return SampleRate(before.rate, self._jitter, self._wander)
        return self

    def gaps_in(self, steps: Int64s) -> list[int]:
        return [*map(int, np.flatnonzero(steps > self._period + self._leeway))]

    def kept_by(self, steps: Int64s) -> int:
        """How many of these steps, which follow those of the last call, keep to it."""
        off = np.concatenate([self._latest, steps - self._period])
        self._latest = off[1 - _WATCHED_STEPS :]
        regular = np.abs(off) <= self._leeway
        sums = np.pad([~regular, off * regular], ((0, 0), (1, 0))).cumsum(axis=1)
        strays, drift = sums[:, _WATCHED_STEPS:] - sums[:, :-_WATCHED_STEPS]
        chance = self._jitter + self._wander * math.sqrt(_WATCHED_STEPS)
        allowed = _TOLERANCE * _WATCHED_STEPS * self._period + _SIGMAS * chance
        changed = (strays > _WATCHED_STEPS // 2) | (np.abs(drift) > allowed)
        return int(changed.argmax()) if changed.any() else len(steps)


def is_near(rate: Fraction | float, other: Fraction | float, more: float = 0) -> bool:
    return math.isclose(rate, other, rel_tol=_TOLERANCE + more)


def measure(times: Int64s) -> tuple[SampleRate, int] | None:
    """From the first so many samples: as many as keep one pace. None if too few do."""
    count = min(len(times), SAMPLES_FOR_RATE)
    while not (pace := _fitted(times[:count])):
        if count <= FEWEST_FOR_RATE:
            return None
        count = max(count // 2, FEWEST_FOR_RATE)
    return pace, count


def _leeway(period: float, jitter: float) -> float:
    return max(period / 2, 5 * jitter)


def _fitted(times: Int64s) -> SampleRate | None:
    """One slope by least squares, through each series of regular steps."""
    steps = np.diff(times).astype(np.float64)
    usual = float(np.quantile(steps, 0.5, method="lower"))
    jitter = _SIGMA_PER_MEDIAN_DEVIATION * float(
        np.quantile(abs(steps - usual), 0.5, method="lower")
    )
    regular = np.abs(steps - usual) <= _leeway(usual, jitter)
    if not usual or jitter > _MOST_JITTER * usual or regular.mean() < _LEAST_REGULAR_SHARE:
        return None
    series = np.concatenate([[0], np.cumsum(~regular)])

    def centred(values: np.ndarray) -> np.ndarray:
        return np.asarray(values - (np.bincount(series, values) / np.bincount(series))[series])

    places, moments = centred(np.arange(len(times))), centred(times - times[0])
    period = float(places @ moments / (places @ places))
    misses = moments - period * places
    if np.abs(misses).max() > period / 2 + _SIGMAS * jitter:
        return None
    doubt = 3 * float(np.sqrt((misses @ misses / len(times) + 0.1) / (places @ places)))
    off = (steps - steps[regular].mean()) * regular
    wander = math.sqrt(max(off @ off + 2 * off[1:] @ off[:-1], 0) / len(off))
    return SampleRate(_plainest(period, doubt), jitter, wander)


def _plainest(period: float, doubt: float) -> Fraction:
    """With no more digits than the times support, so that 100 Hz with some jitter is 100 Hz."""
    for digits in range(1, 13):
        seconds = Fraction(f"{period / SECOND:.{digits}g}")
        for rate in (Fraction(f"{SECOND / period:.{digits}g}"), 1 / seconds):
            if abs(SECOND / rate - period) <= doubt:
                return rate
    return 1 / seconds
