"""Scales samples so that -1 and 1 are full scale, and measures how loud a recording is."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_SILENT_SECONDS = 5
# Samples at this level count as clipped. It is the greatest int16 at this scale, since a 16-bit
# converter reaches no higher even if its samples are stored in a wider type.
_CLIPPED = 1 - 2**-15


def to_unit_scale(values: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """Return samples as floats with full scale at 1, in a column for each audio track.

    A complex number counts as two tracks.
    """
    kind, width = values.dtype.kind, 8 * values.dtype.itemsize
    if kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    scaled = values.reshape(len(values), -1).astype(np.float64)
    if kind in "iu":
        bits = attributes.get("bits")
        scaled /= 2.0 ** ((bits if type(bits) is int and 0 < bits <= width else width) - 1)
    return scaled - 1 if kind == "u" else scaled


class Meter:
    """Tracks a recording's peak and clipped samples. It warns once of clipping, and of silence."""

    def __init__(self, rate: float, say: Callable[[str], object]) -> None:
        self.peak = 0.0
        self.clipped = 0
        self._say = say
        self._silent, self._long_silence = 0, rate * _SILENT_SECONDS
        self._reported_silence = False

    def take(self, scaled: np.ndarray) -> None:
        sizes = np.abs(scaled)
        peak = float(np.fmax.reduce(sizes, axis=None, initial=0))
        self.peak = max(self.peak, peak)
        if peak >= _CLIPPED:
            if not self.clipped:
                self._say("the input clips; turn its gain down")
            self.clipped += int((sizes >= _CLIPPED).any(axis=1).sum())
        self._silent = 0 if peak else self._silent + len(scaled)
        if self._silent >= self._long_silence and not self._reported_silence:
            self._reported_silence = True
            self._say(f"the input has been all zeros for {_SILENT_SECONDS} s; is it muted?")

    def __str__(self) -> str:
        if not self.peak:
            return "Every sample is zero: the input may be muted, or the wrong one."
        clipped = f", and {self.clipped:,} clipped" * bool(self.clipped)
        return f"The loudest sample is at {20 * math.log10(self.peak):z.1f} dBFS{clipped}."
