"""A ring's limits on frames, bytes and age, and the rules for changing them.

`LimitsRequest` is what a user asks for, and `Limits` is what a ring has. Opening a source can only
grow the limits (`Limits.grown`); an explicit resize can also shrink them (`Limits.resized`).
"""

import math
import numbers
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from rbnb.model.errors import InvalidArgument
from rbnb.model.times import FOREVER, format_duration, to_duration

UNLIMITED = FOREVER
DEFAULT_CACHE = 1_000
# A ring that is given no size gets an eighth of the free disk, but from 1 MiB to 4 GiB.
DEFAULT_MAX_BYTES, _LEAST_DEFAULT_BYTES, _PARTS_OF_DISK = 4 << 30, 1 << 20, 8
# The limits that a ring once got if it was given no size. Older mirrors' copies still have them,
# and so do the rings that older cluster logs create.
FORMER_DEFAULTS = {"archive": 1_000_000, "max_bytes": 4 << 30}

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def to_size(value: object, what: str) -> int:
    """Convert a number, or text such as '500MB' or '4GiB', to bytes. Infinity gives UNLIMITED."""
    size = 0
    if value in ("inf", math.inf):
        return UNLIMITED
    if isinstance(value, str) and (found := _SIZE.fullmatch(value)):
        power = " kmgt".index((found[2] or " ").lower())
        size = int(Fraction(found[1]) * (1024 if found[3] else 1000) ** power)
    elif _is_whole(value):
        size = int(value)  # type: ignore[call-overload]
    if size < 1:
        raise InvalidArgument(
            f"{what} {value!r} is not a size: give bytes, or text such as '500MB' or '4GiB'"
        )
    return min(size, UNLIMITED)


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{round(size / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _is_whole(value: object) -> bool:
    if isinstance(value, float):
        return value.is_integer()
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _to_frames(value: object, what: str) -> int:
    if not _is_whole(value) or (count := int(value)) < 0:  # type: ignore[call-overload]
        other = " or 'all'" if what == "archive" else ""
        raise InvalidArgument(f"{what} {value!r} is not a number of frames{other}")
    return int(min(count, UNLIMITED))


@dataclass(frozen=True, slots=True)
class LimitsRequest:
    """The limits that a user asks for. A limit that is None was not given."""

    cache: int | None = None
    archive: int | None = None
    max_bytes: int | None = None
    max_age: int | None = None
    counts_times: bool | None = None  # set by mirrors, to match the origin's `Limits.counts_times`

    @classmethod
    def parse(
        cls, cache: object, archive: object, max_bytes: object, max_age: object
    ) -> "LimitsRequest":
        """Convert and check the limits as a user writes them, such as "all", "4GiB" or "24h"."""
        archive = UNLIMITED if archive in ("all", math.inf) else archive
        request = cls(
            None if cache is None else _to_frames(cache, "cache"),
            None if archive is None else _to_frames(archive, "archive"),
            None if max_bytes is None else to_size(max_bytes, "max_bytes"),
            None if max_age is None else to_duration(max_age, "max_age"),
        )
        Limits.new(request)  # refuses limits that contradict each other
        return request

    def given(self) -> dict[str, Any]:
        """Return the limits that were given, by name."""
        given = {name: getattr(self, name) for name in self.__slots__}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that a ring has.

    `cache` is the number of frames kept in memory and `archive` the number kept on disk. With
    `archive=0` the ring is in memory only. `max_age` is in nanoseconds.
    """

    cache: int = DEFAULT_CACHE
    archive: int = UNLIMITED
    max_bytes: int = UNLIMITED
    max_age: int = UNLIMITED
    # The names of the limits that no user chose. The server warns when one of them first drops
    # data, and then removes it from here.
    defaults: tuple[str, ...] = ()
    # Whether `max_bytes` counts the samples' times too. A default `max_bytes` does, and one that a
    # user chose does not.
    counts_times: bool = False

    def __post_init__(self) -> None:
        if min(self.cache, self.archive, self.max_age) < 0 or self.max_bytes < 1:
            raise InvalidArgument("a ring's limits cannot be negative, nor max_bytes zero")
        if self.frames == 0:
            raise InvalidArgument("a ring with archive=0 and cache=0 could hold no frame")

    @classmethod
    def unsized(cls, max_bytes: int = DEFAULT_MAX_BYTES) -> "Limits":
        """Return the default limits, for a ring that is given no size."""
        return cls(max_bytes=max_bytes, defaults=("max_bytes",), counts_times=True)

    @classmethod
    def new(cls, request: LimitsRequest, unsized: "Limits | None" = None) -> "Limits":
        """Return the limits of a new ring. If the request sets no size, `unsized` applies."""
        is_sized = request.given().keys() - {"cache"}
        return (cls() if is_sized else unsized or cls.unsized()).resized(request)

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> "Limits":
        """Rebuild limits that were stored as JSON with `asdict`."""
        return replace(cls(**fields), defaults=tuple(fields["defaults"]))

    @property
    def frames(self) -> int:
        """How many frames the ring holds at most."""
        return self.archive or self.cache

    def resized(self, request: LimitsRequest) -> "Limits":
        """Return these limits with the requested ones applied, even if that drops frames."""
        given = request.given()
        if request.archive == UNLIMITED:  # "all" also lifts the old limits on bytes and age
            given = {"max_bytes": UNLIMITED, "max_age": UNLIMITED} | given
        counts_times = given.pop("counts_times", self.counts_times and "max_bytes" not in given)
        defaults = tuple(name for name in self.defaults if name not in given)
        if request.counts_times:  # a mirror's copy of a ring that has the default size
            defaults = ("max_bytes",)
        elif request.counts_times is not None:
            # A mirror sends the unchanged limits too. A default that it only repeats stays one.
            same = {name for name, value in given.items() if value == getattr(self, name)}
            defaults = tuple(name for name in self.defaults if name in same or name not in given)
        return replace(self, **given, defaults=defaults, counts_times=bool(counts_times))

    def grown(self, request: LimitsRequest) -> tuple["Limits", list[str]]:
        """Apply only the requested limits that cannot drop a frame.

        Returns the new limits, and a note for the user on each requested limit that was not
        applied.
        """
        minimums = {"max_bytes": self.max_bytes, "max_age": self.max_age}
        if self.archive or request.archive:
            minimums["archive"] = self.frames
        else:
            minimums["cache"] = self.cache
        given = request.given()
        kept = {
            name: minimum
            for name, minimum in minimums.items()
            if given.get(name, minimum) < minimum
        }
        notes = [
            f"{name} stays {format_limit(name, minimum)}, not {format_limit(name, given[name])}"
            for name, minimum in kept.items()
        ]
        changes: dict[str, Any] = {
            name: value
            for name, value in (given | kept).items()
            if name not in kept or value != getattr(self, name)
        }
        return self.resized(LimitsRequest(**changes)), notes


def default_max_bytes(free: int) -> int:
    """Return `max_bytes` for a new ring that is given no size, from the free bytes of the disk."""
    return min(max(free // _PARTS_OF_DISK, _LEAST_DEFAULT_BYTES), DEFAULT_MAX_BYTES)


def format_limit(name: str, value: int) -> str:
    if value == UNLIMITED:
        return "unlimited"
    if name == "max_age":
        return format_duration(value)
    return format_size(value) if name == "max_bytes" else f"{value:,}"
