"""Keeps a run near the clock, for `track_clock`, in steps that are too small to be gaps.

- The lag is the clock's time at a flush, minus the time of its last sample. Delays only add to it,
  so the least lag over an interval of several flushes measures the drift.
- A lag below 0 is surely drift, since no sample comes from the future. A lag above 0 may be a
  backlog. It counts only if it is steady, and the source's queue has not blocked the program.
- A step shifts the rest of the run by under half a period, so time never goes back, and no gap
  appears.
"""

from fractions import Fraction
from typing import NamedTuple

from rbnb.model.channel import MAX_RUNS
from rbnb.model.clocks import SLEW
from rbnb.model.times import SECOND
from rbnb.model.timing import Run, time_in

_TOLERANCE = 2_000_000  # nanoseconds of drift that are left alone
# A measuring interval ends after 2 s if it has had enough flushes, and otherwise after 30 s.
_SHORTEST_INTERVAL = 2 * SECOND
_LONGEST_INTERVAL = 30 * SECOND
_ENOUGH_FLUSHES = 8
# Each step starts a new run, which takes space. So the steps in one frame are at least 500 samples
# or 5 ms apart, whichever is less.
_SAMPLES_APART = 500
_STEPS_A_SECOND = 200
_MAX_STEPS_IN_FRAME = MAX_RUNS // 50  # far below the limit on the runs of a frame
_LARGEST_STEP = Fraction(9, 20)  # in periods; just under the half that would make a gap


class Drift(NamedTuple):
    """The measurements of one run's drift. Lags are relative to the corrected times."""

    since: int  # the clock when this measuring interval began
    flushes: int = 0  # in this interval
    least: int | None = None  # the least lag in this interval
    least_before: int = 0  # the least lag of the previous interval
    owed: int = 0  # what the coming steps should add up to


class Corrected(NamedTuple):
    """The result of `correct_drift`: the samples as runs, and the updated measurements."""

    runs: list[Run]
    drift: Drift
    # How far the clock is ahead of the run, if the difference is too large to be drift, and else 0.
    # If it is above 0, the run has been moved to the clock in one jump.
    leap: int = 0


def correct_drift(run: Run, drift: Drift, now: int, last_full: int) -> Corrected:
    """Measure the drift at one flush, and correct the times of that flush's samples, `run`.

    `now` is the clock's time, and `last_full` is when the source's queue was last full.
    """
    lag = now - time_in(run, run.count - 1)
    least = lag if drift.least is None else min(lag, drift.least)
    length = now - drift.since
    enough = _SHORTEST_INTERVAL if drift.flushes >= _ENOUGH_FLUSHES else _LONGEST_INTERVAL
    if 0 <= length < enough:
        return Corrected(*_step(run, Drift(drift.since, drift.flushes + 1, least, *drift[3:])))
    steady = abs(least - drift.least_before) * SLEW <= length and last_full < drift.since
    owed = least if abs(least) > _TOLERANCE and (steady or least < 0) else 0
    far = max(SECOND, SECOND // run.rate, length // SLEW)
    if owed > far:
        return Corrected([Run(time_in(run, 0) + owed, run.rate, 0, run.count)], Drift(now), owed)
    return Corrected(*_step(run, Drift(now, 0, None, least, owed)), owed if owed < -far else 0)


def _step(run: Run, drift: Drift) -> tuple[list[Run], Drift]:
    """Split a run into shifted parts, to make up as much of `drift.owed` as is allowed."""
    if not drift.owed:
        return [run], drift
    period = SECOND / run.rate
    largest = int(period * _LARGEST_STEP)
    apart = min(_SAMPLES_APART, max(int(run.rate / _STEPS_A_SECOND), 1))
    most = min(max(run.count // apart, 1), _MAX_STEPS_IN_FRAME)
    total = min(abs(drift.owed), int(run.count * period / SLEW), most * largest)
    if not total:
        return [run], drift
    steps = -(-total // largest)
    step = total // steps * (1 if drift.owed > 0 else -1)
    bounds = [run.count * each // steps for each in range(steps + 1)]
    runs = [
        Run(time_in(run, start) + step * (each + 1), run.rate, 0, bounds[each + 1] - start)
        for each, start in enumerate(bounds[:-1])
    ]
    moved = step * steps
    return runs, drift._replace(
        least=None if drift.least is None else drift.least - moved,
        least_before=drift.least_before - moved,
        owed=drift.owed - moved,
    )
