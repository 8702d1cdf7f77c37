"""The runs that gave some times, for a file that has kept only the times and the rate."""

from fractions import Fraction

import numpy as np

from rbnb.model.times import SECOND, Int64s
from rbnb.model.timing import Run, Timing, anchor_of

_MAX_RUNS = 2000  # in one frame; times that need more are no runs


class RunFinder:
    """Takes a channel's times in order. The runs that it gives have exactly those times."""

    def __init__(self, rate: Fraction) -> None:
        self._rate = rate
        self._period = SECOND / rate
        self._last: Run | None = None

    def runs_in(self, times: Int64s) -> Timing:
        whole, done, runs = int(self._period), 0, list[Run]()
        if max(whole, self._period.denominator * len(times)) >= 2**61:
            return Timing([times])
        steps = np.diff(times) - whole
        for end in [*(np.flatnonzero((steps < 0) | (steps > 1)) + 1).tolist(), len(times)]:
            while done < end:
                if len(runs) == _MAX_RUNS:
                    return Timing([times])
                self._last = self._continued(times[done:end]) or self._begun(times[done:end])
                runs.append(self._last)
                done += self._last.count
        return Timing(runs)

    def _continued(self, times: Int64s) -> Run | None:
        if self._last is None:
            return None
        run = Run(
            anchor_of(self._last), self._rate, self._last.first + self._last.count, len(times)
        )
        try:
            fits = Timing([run]).to_array() == times
        except OverflowError:
            return None
        return run if fits.all() else None

    def _begun(self, times: Int64s) -> Run:
        """Sample i is `(phase + i * top) // bottom` after the first, so each bounds the phase."""
        top, bottom = self._period.numerator, self._period.denominator
        whole, rest = divmod(top, bottom)
        index = np.arange(len(times), dtype=np.int64)
        least = (times - times[0] - index * whole) * bottom - index * rest
        low, high = np.maximum.accumulate(least), np.minimum.accumulate(least) + bottom
        count = int(np.count_nonzero(low < high))
        first = int(low[count - 1]) * pow(top, -1, bottom) % bottom
        return Run(int(times[0]) - first * top // bottom, self._rate, first, count)
