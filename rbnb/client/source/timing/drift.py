"""Keeps a run near the clock, for `track_clock`, in steps that are too small to be gaps.

- The lag is the clock's time at a flush, minus the time of its last sample. Delays only add to it,
  so the least lag over a stretch of flushes measures the drift.
- A lag below 0 is surely drift, since no sample comes from the future. A lag above 0 may be a
  backlog. It counts only if it is steady, and the source's queue has not blocked the program.
- A step is under half a period, so time never goes back, and no gap appears.
"""

from typing import NamedTuple

from rbnb.model.channel import MAX_RUNS
from rbnb.model.clocks import SLEW
from rbnb.model.times import SECOND
from rbnb.model.timing import Run, time_in

_TOLERANCE = 2_000_000  # nanoseconds of drift that are left alone
_SHORTEST_STRETCH = 2 * SECOND
_LONGEST_STRETCH = 30 * SECOND
_FLUSHES_IN_STRETCH = 8
# Each step starts a new run, which takes space. So the steps in one frame are this many samples
# apart, or this frequent, whichever brings them closer together.
_SAMPLES_APART = 500
_STEPS_A_SECOND = 200


class Drift(NamedTuple):
    """The measurements of one run's drift. Lags count from the run's latest anchor."""

    since: int  # the clock when this stretch began
    flushes: int = 0
    least: int | None = None
    least_before: int = 0  # the least lag of the previous stretch
    owed: int = 0  # what the coming steps should add up to


class Tracked(NamedTuple):
    """The result of `track`: the samples as corrected runs, and the updated measurements."""

    runs: list[Run]
    drift: Drift
    # How far the clock is ahead of the run, if that is too far to be drift. If it is above 0, the
    # run has jumped to the clock.
    leap: int = 0


def track(run: Run, drift: Drift, now: int, last_full: int) -> Tracked:
    """Measure the drift at one flush, and correct the times of that flush's samples, `run`.

    `now` is the clock's time, and `last_full` is when the source's queue was last full.
    """
    lag = now - time_in(run, run.count - 1)
    least = lag if drift.least is None else min(lag, drift.least)
    length = now - drift.since
    enough = _SHORTEST_STRETCH if drift.flushes >= _FLUSHES_IN_STRETCH else _LONGEST_STRETCH
    if 0 <= length < enough:
        return Tracked(*_step(run, Drift(drift.since, drift.flushes + 1, least, *drift[3:])))
    steady = abs(least - drift.least_before) * SLEW <= length and last_full < drift.since
    owed = least if abs(least) > _TOLERANCE and (steady or least < 0) else 0
    far = max(SECOND, SECOND // run.rate, length // SLEW)
    if owed > far:
        return Tracked([Run(time_in(run, 0) + owed, run.rate, 0, run.count)], Drift(now), owed)
    return Tracked(*_step(run, Drift(now, 0, None, least, owed)), owed if owed < -far else 0)


def _step(run: Run, drift: Drift) -> tuple[list[Run], Drift]:
    """Split a run into shifted parts, to make up as much of `drift.owed` as is allowed."""
    if not drift.owed:
        return [run], drift
    period = SECOND / run.rate
    largest = int(period * 9 / 20)
    apart = min(_SAMPLES_APART, max(int(run.rate / _STEPS_A_SECOND), 1))
    most = min(max(run.count // apart, 1), MAX_RUNS // 50)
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
