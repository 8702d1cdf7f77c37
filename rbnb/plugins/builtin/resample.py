"""The built-in plugin `resample`: another sample rate, by scipy's `resample_poly`.

An output sample depends only on the input within half the filter's width. So scipy is called on
overlapping parts, each starting at an input sample on which an output falls, and their margins are
thrown away.
"""

from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy import signal

from rbnb.model.errors import InvalidArgument
from rbnb.model.timing import Timing, to_rate
from rbnb.plugins.builtin.output_clock import OutputClock
from rbnb.plugins.builtin.transform import StretchProcessor, TimedValues, Transform

# The largest numerator or denominator in the ratio of the two rates.
MAX_TERM = 200_000
# The filter's taps on each side of its centre are this many times the ratio's larger term.
_HALF_TAPS = 10


class Resample(Transform):
    """Another rate, in Hz, with a filter against aliasing."""

    def __init__(self, rate: float) -> None:
        self._rate = to_rate(rate)

    def begin(self, rate: Fraction) -> "_ResampleProcessor":
        return _ResampleProcessor(self._ratio(rate), OutputClock(*self.grid(rate), rate))

    def lead_samples(self, rate: Fraction) -> int:
        return 2 * _half_width(self._ratio(rate))

    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        return Fraction(0), 1 / self._ratio(rate)

    def _ratio(self, rate: Fraction) -> Fraction:
        """Return the nearest ratio of output rate to input rate that a bounded filter allows."""
        ratio = self._rate / rate
        if not 1 / MAX_TERM <= ratio <= MAX_TERM:
            raise InvalidArgument(
                f"from {float(rate):g} Hz to {float(self._rate):g} Hz is a factor of over"
                f" {MAX_TERM:,}: resample twice"
            )
        if ratio > 1:
            return 1 / (1 / ratio).limit_denominator(MAX_TERM)
        return ratio.limit_denominator(MAX_TERM)


class _ResampleProcessor(StretchProcessor):
    """Resamples one stretch, and keeps the input that later outputs still need."""

    def __init__(self, ratio: Fraction, clock: OutputClock) -> None:
        self.growth = float(ratio)
        self._up, self._down = ratio.as_integer_ratio()
        self._half_width = _half_width(ratio)
        self.samples_needed = 2 * self._half_width + self._down
        self._clock = clock
        self._parts: list[np.ndarray] = []
        # The input's indices that `_parts` cover; the start is a multiple of `_down`.
        self._start = self._end = 0

    def feed(self, timing: Timing, values: np.ndarray) -> TimedValues | None:
        self._clock.add(timing)
        self._parts.append(values)
        self._end += len(values)
        return self._outputs_before(self._end - self._half_width)

    def finish(self) -> TimedValues | None:
        return self._outputs_before(self._end)

    def _outputs_before(self, index: int) -> TimedValues | None:
        """Return the outputs before this index of the input that have not been returned yet."""
        up, down, done = self._up, self._down, self._clock.count
        if (count := -(-index * up // down) - done) <= 0:
            return None
        made = given = np.concatenate(self._parts)
        if up != down:
            made = signal.resample_poly(given, up, down, window=_taps(up, down), padtype="edge")
        first = done - self._start * up // down
        needed = max((done + count) * down // up - self._half_width, 0) // down * down
        self._parts, self._start = [given[needed - self._start :]], needed
        return self._clock.take(count), made[first : first + count]


def _half_width(ratio: Fraction) -> int:
    """Return how many input samples to either side of an output the filter uses."""
    return _HALF_TAPS * max(ratio.numerator, ratio.denominator) // ratio.numerator + 2


@lru_cache(maxsize=4)
def _taps(up: int, down: int) -> np.ndarray:
    """Return the taps that `resample_poly` would design, scaled so that a constant stays so.

    Each output uses one of `up` sets of taps: every `up`-th tap. In scipy's design the sums of
    these sets differ by about 0.1%, which would put a ripple of 1 hPa on a constant air pressure.
    Here each set is scaled to the same sum, so a constant input gives a constant output.
    Subtracting the window's mean would also do that, but would not follow a drift, and would make
    the result depend on where the window starts.
    """
    factor = max(up, down)
    taps: np.ndarray = signal.firwin(
        2 * _HALF_TAPS * factor + 1, 1 / factor, window=("kaiser", 5.0)
    )
    phases = np.arange(len(taps)) % up
    taps /= up * np.bincount(phases, taps)[phases]
    return taps
