"""Measures the rate of samples that have explicit times, and notices when they leave it.

A step is the time from one sample to the next. It is regular if it differs from the usual step by
at most half a period, or five times the jitter if that is more. A longer step is a gap. Only
regular steps count towards the rate.
"""

import math
from fractions import Fraction

import numpy as np

from rbnb.model.times import SECOND, Int64s

# A rate is measured from this many samples, or from as few as `FEWEST_FOR_RATE` if more do not fit
# one rate.
SAMPLES_FOR_RATE = 256
FEWEST_FOR_RATE = 16
# Two rates count as equal if they differ by no more than this share.
_TOLERANCE = 0.02

_WATCHED_STEPS = 64  # a change of rate is judged over this many consecutive steps
_SIGMAS = 4  # a deviation within this many standard deviations is put down to chance
_MOST_JITTER = 0.4  # in periods; samples with more jitter have no steady rate
_LEAST_REGULAR_SHARE = 0.75  # with fewer regular steps, samples have no steady rate
_SIGMA_PER_MEDIAN_DEVIATION = 1.48  # for a normal distribution


class SampleRate:
    """A measured rate, and how irregular the samples were from which it was measured.

    `jitter` is the standard deviation of a step. `wander` is the part of the jitter that adds up
    over time, because the next step does not make up for it, as in a loop that sleeps between
    samples. Both are in nanoseconds.
    """

    def __init__(self, rate: Fraction, jitter: float, wander: float) -> None:
        self.rate = rate
        self._period = float(SECOND / rate)
        self._jitter = jitter
        self._wander = wander
        self._leeway = _leeway(self._period, jitter)
        # How far each of the latest steps was from the period.
        self._latest: np.ndarray = np.zeros(_WATCHED_STEPS - 1)

    def continuing(self, before: "SampleRate", count: int) -> "SampleRate":
        """Return this measurement, but with the earlier rate if the two differ only by chance.

        `count` is the number of samples from which it was measured.
        """
        chance = _SIGMAS * max(self._wander, before._wander) / self._period * math.sqrt(2 / count)
        if is_near(self.rate, before.rate, chance):
            return SampleRate(before.rate, self._jitter, self._wander)
        return self

    def gaps_in(self, steps: Int64s) -> list[int]:
        """Return the indices of the steps that are gaps."""
        return [*map(int, np.flatnonzero(steps > self._period + self._leeway))]

    def count_regular(self, steps: Int64s) -> int:
        """Return how many of these steps come before a clear change of rate: all, if none does.

        The steps must follow those of the last call, since the latest `_WATCHED_STEPS` are judged
        together.
        """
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
    """Return whether two rates count as equal. `more` is added to the relative tolerance."""
    return math.isclose(rate, other, rel_tol=_TOLERANCE + more)


def measure(times: Int64s) -> tuple[SampleRate, int] | None:
    """Measure the rate at the start of `times`. Return it, and how many samples it is based on.

    The number of samples is halved until they fit one rate. Returns None if even the fewest do not.
    """
    count = min(len(times), SAMPLES_FOR_RATE)
    while not (sample_rate := _fit(times[:count])):
        if count <= FEWEST_FOR_RATE:
            return None
        count = max(count // 2, FEWEST_FOR_RATE)
    return sample_rate, count


def _leeway(period: float, jitter: float) -> float:
    """Return how far a step may be from the period, and still be regular."""
    return max(period / 2, 5 * jitter)


def _fit(times: Int64s) -> SampleRate | None:
    """Fit a rate to these times by least squares, or return None if they have no steady rate.

    Irregular steps divide the times into groups. All groups share one period, but each has its own
    offset.
    """
    steps = np.diff(times).astype(np.float64)
    usual = float(np.quantile(steps, 0.5, method="lower"))
    deviation = float(np.quantile(abs(steps - usual), 0.5, method="lower"))
    jitter = _SIGMA_PER_MEDIAN_DEVIATION * deviation
    regular = np.abs(steps - usual) <= _leeway(usual, jitter)
    if not usual or jitter > _MOST_JITTER * usual or regular.mean() < _LEAST_REGULAR_SHARE:
        return None
    group_of = np.concatenate([[0], np.cumsum(~regular)])

    def centred(values: np.ndarray) -> np.ndarray:
        group_means = np.bincount(group_of, values) / np.bincount(group_of)
        return np.asarray(values - group_means[group_of])

    places, moments = centred(np.arange(len(times))), centred(times - times[0])
    period = float(places @ moments / (places @ places))
    misses = moments - period * places
    if np.abs(misses).max() > period / 2 + _SIGMAS * jitter:
        return None
    uncertainty = 3 * float(np.sqrt((misses @ misses / len(times) + 0.1) / (places @ places)))
    off = (steps - steps[regular].mean()) * regular
    # Errors that the next step undoes have a negative correlation, and cancel out in this sum.
    wander = math.sqrt(max(off @ off + 2 * off[1:] @ off[:-1], 0) / len(off))
    return SampleRate(_roundest_rate(period, uncertainty), jitter, wander)


def _roundest_rate(period: float, uncertainty: float) -> Fraction:
    """Return the rate with the fewest digits whose period is within `uncertainty` of `period`.

    So 100 Hz with some jitter comes out as exactly 100 Hz.
    """
    for digits in range(1, 13):
        seconds = Fraction(f"{period / SECOND:.{digits}g}")
        for rate in (Fraction(f"{SECOND / period:.{digits}g}"), 1 / seconds):
            if abs(SECOND / rate - period) <= uncertainty:
                return rate
    return 1 / seconds
