"""`filter`: scipy's `butter` and `sosfilt`."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy import signal

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.timing import Timing
from rbnb.plugins.builtin.transform import Output, Transform

MAX_ORDER = 16
_MAX_LEAD = 10_000_000
_FORGOTTEN = 1e-9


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

    def begin(self, rate: Fraction) -> "_Pass":
        return _Pass(*_design(float(rate), *self._options))

    def lead(self, rate: Fraction) -> int:
        sections, _ = _design(float(rate), *self._options)
        slowest = max(np.abs(np.roots(each[3:])).max() for each in sections)
        fading = -math.log(min(max(slowest, 0.1), 1 - 1e-12))
        return min(math.ceil(-math.log(_FORGOTTEN) / fading), _MAX_LEAD)

    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        return Fraction(0), Fraction(1)

    def describe(self, given: Channel, rate: Fraction | None) -> Channel:
        return given


class _Pass:
    growth = 1.0
    keeps = 1

    def __init__(self, sections: np.ndarray, steady: np.ndarray) -> None:
        self._sections = sections
        self._steady = steady
        self._state: np.ndarray | None = None

    def feed(self, timing: Timing, values: np.ndarray) -> Output:
        if self._state is None:  # from rest, a pressure of 1013 hPa would first have to rise from 0
            self._state = np.multiply.outer(self._steady, values[0])
        filtered, self._state = signal.sosfilt(self._sections, values, axis=0, zi=self._state)
        return timing, filtered

    def finish(self) -> None:
        return None


@lru_cache(maxsize=64)
def _design(
    rate: float, lowpass: float | None, highpass: float | None, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """Its sections, and their state after a long time at 1."""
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
    return sections, signal.sosfilt_zi(sections)
