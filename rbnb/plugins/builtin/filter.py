"""The built-in plugin `filter`: a Butterworth filter, by scipy's `butter` and `sosfilt`."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy import signal

from rbnb.model.errors import InvalidArgument
from rbnb.model.timing import Timing
from rbnb.plugins.builtin.transform import StretchProcessor, TimedValues, Transform

MAX_ORDER = 16
_MAX_LEAD_SAMPLES = 10_000_000
_NEGLIGIBLE = 1e-9  # a filter has settled once its response has decayed to this share


class Filter(Transform):
    """A Butterworth filter. With no cutoff, a low-pass at a tenth of the rate."""

    def __init__(
        self, lowpass: float | None = None, highpass: float | None = None, order: int = 4
    ) -> None:
        if not 1 <= order <= MAX_ORDER:
            raise InvalidArgument(f"a filter's order is from 1 to {MAX_ORDER}, not {order}")
        if lowpass is not None and highpass is not None and highpass >= lowpass:
            raise InvalidArgument(
                f"nothing would pass: highpass {highpass:g} must be below lowpass {lowpass:g}"
            )
        self._options = lowpass, highpass, order

    def begin(self, rate: Fraction) -> "_FilterProcessor":
        return _FilterProcessor(*_design(float(rate), *self._options))

    def lead_samples(self, rate: Fraction) -> int:
        """Return how many samples the filter's slowest pole takes to decay to `_NEGLIGIBLE`."""
        sections, _ = _design(float(rate), *self._options)
        slowest = max(np.abs(np.roots(each[3:])).max() for each in sections)
        fading = -math.log(min(max(slowest, 0.1), 1 - 1e-12))
        return min(math.ceil(-math.log(_NEGLIGIBLE) / fading), _MAX_LEAD_SAMPLES)

    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        return Fraction(0), Fraction(1)


class _FilterProcessor(StretchProcessor):
    """Filters one stretch.

    The first sample's value, the "level", is subtracted before filtering, and added back if the
    filter is a low-pass. This avoids a transient at the start. It also keeps the level exact: at a
    low cutoff, the rounding of the coefficients changes the filter's gain.
    """

    growth = 1.0
    samples_needed = 1

    def __init__(self, sections: np.ndarray, passes_level: bool) -> None:
        self._sections = sections
        self._passes_level = passes_level
        self._level = self._state = np.zeros(0)

    def feed(self, timing: Timing, values: np.ndarray) -> TimedValues:
        if not self._level.size:
            self._level = values[:1].copy()
            self._state = np.zeros((len(self._sections), 2, *values.shape[1:]), values.dtype)
        filtered, self._state = signal.sosfilt(
            self._sections, values - self._level, axis=0, zi=self._state
        )
        return timing, filtered + self._level if self._passes_level else filtered


@lru_cache(maxsize=64)
def _design(
    rate: float, lowpass: float | None, highpass: float | None, order: int
) -> tuple[np.ndarray, bool]:
    """Return the filter's second-order sections, and whether it passes a constant."""
    if lowpass is None and highpass is None:
        lowpass = rate / 10
    cutoffs = {"highpass": highpass, "lowpass": lowpass}
    given = {kind: cutoff for kind, cutoff in cutoffs.items() if cutoff is not None}
    for kind, cutoff in given.items():
        if not rate * 1e-7 <= cutoff < rate / 2:
            raise InvalidArgument(
                f"{kind} {cutoff:g} Hz does not suit samples at {rate:g} Hz: it must be below"
                f" {rate / 2:g} Hz, and at least {rate * 1e-7:g} Hz"
            )
    kind, edges = ("bandpass", [*given.values()]) if len(given) > 1 else given.popitem()
    sections = signal.butter(order, edges, kind, fs=rate, output="sos")
    return sections, kind == "lowpass"
