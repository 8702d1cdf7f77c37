"""The built-in plugin `spectrum`: power spectra over time, by scipy's `spectrogram`."""

from fractions import Fraction

import numpy as np
from scipy import signal

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.timing import Timing, plain_rate
from rbnb.plugins.builtin.output_clock import OutputClock
from rbnb.plugins.builtin.transform import StretchProcessor, TimedValues, Transform

MAX_SIZE = 1 << 20


class Spectrum(Transform):
    """The power spectral density of each `size` samples, timed at their middle."""

    def __init__(
        self, size: int = 1024, overlap: float = 0.5, window: str = "hann", db: bool = True
    ) -> None:
        if not 2 <= size <= MAX_SIZE:
            raise InvalidArgument(f"a spectrum's size is from 2 to {MAX_SIZE:,}, not {size}")
        if not 0 <= overlap <= 0.99:
            raise InvalidArgument(
                f"a spectrum's overlap is a share from 0 to 0.99, not {overlap:g}"
            )
        try:
            self.taper = signal.get_window(window, size)
        except ValueError:
            raise InvalidArgument(
                f"{window!r} is not a window of scipy's that needs no parameter,"
                " such as hann, hamming, blackmanharris, flattop or boxcar"
            ) from None
        self.size, self.hop, self.db = size, size - int(size * overlap), db

    def begin(self, rate: Fraction) -> "_SpectrumProcessor":
        return _SpectrumProcessor(self, rate)

    def lead_samples(self, rate: Fraction) -> int:
        return self.size - 1

    def grid(self, rate: Fraction) -> tuple[Fraction, Fraction]:
        return Fraction(self.size, 2), Fraction(self.hop)

    def describe(self, given: Channel, rate: Fraction | None) -> Channel:
        two_sided, unit, attributes = given.dtype == "complex128", given.unit, {}
        bins = self.size if two_sided else self.size // 2 + 1
        if rate:
            width = rate / self.size
            start = -(self.size // 2) * width if two_sided else 0
            attributes = {"bin_start": plain_rate(start), "bin_width": plain_rate(width)}
        unit = f"{unit if unit.isalpha() else f'({unit})'}²/Hz" if unit else "1/Hz"
        return Channel(
            "float64",
            (*given.type.shape, bins),
            f"dB re {unit}" if self.db else unit,
            attributes=attributes | {"bin_unit": "Hz"},
        )


class _SpectrumProcessor(StretchProcessor):
    """Computes the spectra of one stretch, and keeps the samples of the unfinished segment."""

    def __init__(self, options: Spectrum, rate: Fraction) -> None:
        self.growth = options.size / options.hop
        self.samples_needed = options.size
        self._options = options
        self._rate = float(rate)
        self._clock = OutputClock(*options.grid(rate), rate)
        self._parts: list[np.ndarray] = []  # from the start of the next segment
        self._count = 0

    def feed(self, timing: Timing, values: np.ndarray) -> TimedValues | None:
        options = self._options
        self._clock.add(timing)
        self._parts.append(values)
        self._count += len(values)
        if self._count < options.size:
            return None
        given = np.concatenate(self._parts)
        two_sided = given.dtype.kind == "c"
        *_, power = signal.spectrogram(
            np.moveaxis(given, 0, -1),
            self._rate,
            options.taper,
            options.size,
            options.size - options.hop,
            return_onesided=not two_sided,
        )
        power = np.moveaxis(power, -1, 0)
        if two_sided:
            power = np.fft.fftshift(power, axes=-1)
        if options.db:
            with np.errstate(divide="ignore"):
                power = 10 * np.log10(power)
        self._parts = [given[len(power) * options.hop :]]
        self._count = len(self._parts[0])
        return self._clock.take(len(power)), power
