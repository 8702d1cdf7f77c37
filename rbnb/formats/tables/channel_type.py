"""Converts a table's numbers to the dtype of the ring's channel, if that loses no digit.

Text does not say whether 21.3 was a float32. It is taken for one if the nearest float32, written
with as many digits, is 21.3 again.
"""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from rbnb.formats.tables.row_buffer import Samples
from rbnb.formats.tables.table import BadLine
from rbnb.model.channel import NUMBER_DTYPES
from rbnb.model.samples import EXACT_IN_FLOAT64
from rbnb.model.times import Int64s

_WIDEST = ("float64", "int64", "uint64")  # what numbers are read as if nothing says otherwise
_REAL = {name for name, dtype in NUMBER_DTYPES.items() if dtype.kind in "iuf"}


def stored_dtype(own: str | None, in_ring: str | None) -> str | None:
    """Return the dtype in which to store a column, given its own and that of its channel."""
    return in_ring if own in _WIDEST and in_ring in _REAL else own


def converted(samples: Samples, dtype: str, lines: Int64s, channel: str) -> Samples:
    """Return the samples in this dtype, or refuse the first row whose number it would change."""
    present, given = samples
    with np.errstate(all="ignore"):
        values = given.astype(dtype)
    is_float = values.dtype.kind == "f"
    place = (_first_rounded if is_float else _first_unequal)(given.ravel(), values.ravel())
    if place is None:
        return Samples(present, values)
    number, nearest = given.flat[place], values.flat[place]
    advice = "if it marks a missing number, give it to --missing"
    if is_float and np.isfinite(nearest):
        advice = f"the nearest is {nearest!s}, so round the column"
    raise BadLine(
        (lines if present is None else lines[present])[place // given[0].size],
        f"{channel} has dtype {dtype}, which cannot hold {str(number).removesuffix('.0')};"
        f" {advice}, or else choose another --source",
    )


def _first_unequal(given: np.ndarray, wholes: np.ndarray) -> int | None:
    """Return the place of the first number that its integer does not equal."""
    wrong = (wholes.astype(given.dtype) != given) | ((wholes < 0) != (given < 0))
    if given.dtype.kind == "f":  # so large a number may have been rounded as it was read
        wrong |= np.abs(given) >= EXACT_IN_FLOAT64
    return int(wrong.argmax()) if wrong.any() else None


def _first_rounded(given: np.ndarray, floats: np.ndarray) -> int | None:
    """Return the place of the first number that its float misses by over half its last digit."""
    places = np.arange(len(given))
    if given.dtype.kind == "f":
        places = np.flatnonzero((floats != given) & ~np.isnan(given))
        if floats.dtype == np.float32:  # most are its shortest decimal, which is quick to check
            shortest = pa.array(floats[places]).cast("string").cast("float64").to_numpy()
            places = places[shortest != given[places]]
    places = np.sort(places[np.unique(given[places], return_index=True)[1]])
    for place, number, nearest in zip(
        places.tolist(), given[places].tolist(), floats[places].tolist(), strict=True
    ):
        written = Decimal(repr(number)).normalize()
        last_digit = Decimal(1).scaleb(int(written.as_tuple().exponent))
        if 2 * abs(Decimal(nearest) - written) > last_digit:
            return int(place)
    return None
