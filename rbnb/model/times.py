"""Converting times and durations between the forms that users give and int64 nanoseconds.

Inside rbnb, a time is always an int of nanoseconds since the Unix epoch, and a duration an int of
nanoseconds.
"""

import math
import numbers
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.model.errors import InvalidArgument, with_hint

Int64s: TypeAlias = NDArray[np.int64]
TimeLike: TypeAlias = datetime | np.datetime64 | str | float
DurationLike: TypeAlias = timedelta | np.timedelta64 | str | float

MILLISECOND = 10**6
SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
# The smallest int64 is numpy's NaT. The largest stands for an infinite duration.
MIN_TIME = -(2**63) + 1
MAX_TIME = 2**63 - 2
FOREVER = 2**63 - 1
MAX_AHEAD = HOUR  # how far in the future a sample may lie, without `allow_future`

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECONDS = np.dtype("M8[ns]")
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {
    "ns": 1,
    "us": 10**3,
    "µs": 10**3,
    "ms": 10**6,
    "s": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": HOUR,
    "d": DAY,
    "w": 7 * DAY,
}
# One number with its unit, of a duration such as "1h30min".
_TERM = re.compile(r"\s*((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,2})?)\s*(min|ms|ns|us|µs|[smhdw]|$)")
# The decimals of the seconds in an ISO 8601 time.
_FRACTION = re.compile(r"(?:(?<=\d\d:\d\d:\d\d)|(?<=T\d{6}))[.,](\d+)")


def to_time(value: object) -> int:
    """Convert a datetime, a datetime64, ISO 8601 text or seconds to nanoseconds since the epoch."""
    if type(value) is float and math.isfinite(value):  # first, for speed: it is the usual form
        time = from_float(value)
    elif type(value) is int:
        time = value * SECOND
    elif isinstance(value, np.datetime64):
        exact = value.item() if value.dtype == _NANOSECONDS else None  # and None for NaT
        time = exact if type(exact) is int else _from_datetime64(np.array([value])).item()
    elif isinstance(value, str):
        time = _from_text(value)
    elif isinstance(value, datetime):
        if hasattr(value, "to_datetime64"):  # pandas: nanoseconds, and UTC if it has no zone
            return to_time(value.to_datetime64())
        if not 1677 <= value.year <= 2262:  # the zone of the far past or future is unknown
            raise _out_of_range(value)
        time = from_datetime(value if value.tzinfo else value.astimezone())
    elif _is_number(value):
        time = _from_seconds(value)
    else:
        raise InvalidArgument(
            f"{value!r} is not a time: give a datetime, a datetime64, ISO 8601 text or seconds"
        )
    if not MIN_TIME <= time <= MAX_TIME:
        raise _out_of_range(value)
    return time


def to_times(values: Any) -> Int64s:
    """Convert a sequence of times to a new array of nanoseconds."""
    if hasattr(values, "recordmask") and np.ma.is_masked(values):
        raise InvalidArgument("a masked value is not a time")
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        values = values.to_numpy(dtype=f"datetime64[{values.dtype.unit}]")  # pandas, to UTC
    # Keep a mixed list as objects. numpy would convert its items to one type, and alter them.
    mixed = isinstance(values, list | tuple) and set(map(type, values)) not in ({float}, {int})
    array = np.array(values, dtype=object) if mixed else np.asarray(values)
    if array.ndim != 1:
        raise InvalidArgument(f"times must be a flat sequence, not of shape {array.shape}")
    if array.dtype.kind == "M":
        return _from_datetime64(array)
    if array.dtype.kind in "iuf":
        return _from_seconds_array(array.astype(np.float64))
    return np.array([to_time(value) for value in (values if mixed else array)], dtype=np.int64)


def to_duration(value: object, what: str = "duration") -> int:
    """Convert a timedelta, seconds or text such as "2h" to nanoseconds, or to FOREVER.

    `what` names the argument in an error message.
    """
    if hasattr(value, "to_timedelta64"):
        value = value.to_timedelta64()
    length: float | None = None
    if isinstance(value, str):
        length = _duration_from_text(value.strip())
    elif isinstance(value, np.timedelta64):
        unit, step = np.datetime_data(value.dtype)
        if (unit := {"D": "d", "W": "w"}.get(unit, unit)) in _UNITS and not np.isnat(value):
            length = int(value.astype(np.int64)) * step * _UNITS[unit]
    elif isinstance(value, timedelta):
        length = value // _MICROSECOND * 1000
    elif type(value) is int:  # it may be too large for a float
        length = value * SECOND
    elif _is_number(value) and not math.isnan(seconds := float(value)):  # type: ignore[arg-type]
        length = seconds if math.isinf(seconds) else _from_seconds(value)
    if length is None:
        raise InvalidArgument(
            f"{what} {value!r} is not a duration: give seconds, or text such as '500ms' or '2h'"
        )
    if length < 0:
        raise InvalidArgument(f"{what} {value!r} is negative")
    return int(min(length, FOREVER))


def to_timeout(value: object, what: str = "timeout") -> float:
    """Convert a duration to seconds to wait. None gives infinity."""
    length = FOREVER if value is None else to_duration(value, what)
    return math.inf if length == FOREVER else length / SECOND


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND * 1000


def split_iso(text: str) -> tuple[datetime, int]:
    """Parse ISO 8601 text into a datetime of whole seconds, and the remaining nanoseconds."""
    given, text = text, text.strip().upper()
    found = _FRACTION.search(text)
    digits = found[1].rstrip("0") if found else ""
    if len(digits) > 9:
        raise InvalidArgument(f"time {text!r} is finer than a nanosecond")
    whole = _FRACTION.sub("", text, count=1)
    try:
        if "." in whole or "," in whole:  # Python would read "12.30" as 12:00:00.3
            raise ValueError
        moment = datetime.fromisoformat(whole)
    except ValueError:
        raise InvalidArgument(
            f"{given!r} is not an ISO 8601 time, such as '2025-03-01T12:00:00Z'"
        ) from None
    return moment, int(digits.ljust(9, "0"))


def as_datetime64(time: int) -> np.datetime64:
    return np.datetime64(time, "ns")


def format_time(time: int | np.datetime64) -> str:
    """Format a time as ISO 8601 in UTC, with 0, 3, 6 or 9 decimals as needed."""
    text = str(time.astype("M8[ns]") if isinstance(time, np.datetime64) else as_datetime64(time))
    return re.sub(r"\.0+$|(000)+$", "", text) + "Z"


def format_duration(length: int) -> str:
    """Format a duration in the largest unit that divides it, so `to_duration` reads it exactly."""
    units = ("d", "h", "min", "s", "ms", "us", "ns") if length else ("s",)
    unit = next(unit for unit in units if length % _UNITS[unit] == 0)
    return f"{length // _UNITS[unit]}{unit}"


def _is_number(value: object) -> bool:
    is_real = isinstance(value, numbers.Real | Decimal)
    return is_real and not isinstance(value, bool | np.timedelta64)


def _from_text(text: str) -> int:
    moment, nanoseconds = split_iso(text)
    if moment.tzinfo is None:
        plain = moment.isoformat() + (f".{nanoseconds:09}".rstrip("0") if nanoseconds else "")
        local = (moment if 1970 < moment.year < 2262 else datetime.now()).astimezone()
        raise InvalidArgument(
            f"time {text!r} has no zone: write '{plain}Z' for UTC,"
            f" or '{plain}{local.isoformat()[-6:]}' for local time"
        )
    return from_datetime(moment) + nanoseconds


def _from_seconds(value: Any) -> int:
    if isinstance(value, numbers.Integral):
        return int(value) * SECOND
    if not math.isfinite(value):
        raise InvalidArgument(f"{value!r} is not a time")
    if isinstance(value, Decimal | Fraction):
        return round(Fraction(value) * SECOND)
    return from_float(float(value))


def from_float(seconds: float) -> int:
    """Convert a finite number of seconds to nanoseconds."""
    # At today's dates a float has steps of 238 ns. If it is the nearest float to a whole
    # microsecond, take that microsecond: t0 + 0.2 must not land just after the sample at t0 + 0.2.
    whole = math.floor(seconds)
    micro = round((seconds - whole) * 1e6)
    exact = whole + micro / 1e6 == seconds
    return whole * SECOND + (micro * 1000 if exact else round((seconds - whole) * 1e9))


def _from_seconds_array(seconds: NDArray[np.float64]) -> Int64s:
    """Apply the rule of `from_float` to an array."""
    invalid = ~(np.abs(seconds) < MAX_TIME // SECOND)
    if invalid.any():
        value = seconds[invalid][0].item()
        raise _out_of_range(value) if math.isfinite(value) else _not_a_time(value, invalid)
    whole = np.floor(seconds)
    micro = np.rint((seconds - whole) * 1e6)
    part = np.where(whole + micro / 1e6 == seconds, micro * 1000, np.rint((seconds - whole) * 1e9))
    return whole.astype(np.int64) * SECOND + part.astype(np.int64)


def _from_datetime64(moments: NDArray[np.datetime64]) -> Int64s:
    if (missing := np.isnat(moments)).any():
        raise _not_a_time("NaT", missing)
    try:
        times = moments.astype("M8[ns]")
    except OverflowError:
        raise _out_of_range(moments.max()) from None
    # The cast may also overflow without raising, so check it by casting back.
    if (wrapped := times.astype(moments.dtype) != moments).any():
        raise _out_of_range(moments[wrapped][0])
    return times.view(np.int64)


def _duration_from_text(text: str) -> float | None:
    if text.startswith("-"):
        length = _duration_from_text(text[1:]) if not text.startswith("--") else None
        return None if length is None else -length
    if text == "inf":
        return math.inf
    total, place = Fraction(0), 0
    while found := _TERM.match(text, place):
        if place and not found[2]:  # only a lone number may lack a unit, so refuse "1h30"
            return None
        total += Fraction(found[1]) * _UNITS[found[2] or "s"]
        place = found.end()
    return round(total) if place and place == len(text) else None


def _not_a_time(value: object, where: NDArray[np.bool_]) -> InvalidArgument:
    place = f" (at index {where.argmax()})" if len(where) > 1 else ""
    return InvalidArgument(f"{value} is not a time{place}")


def _out_of_range(value: object) -> InvalidArgument:
    hint = "; a plain number means seconds since 1970" if _is_number(value) else ""
    return with_hint(InvalidArgument(f"time {value} is outside the years 1678 to 2261"), hint)
