"""A channel's sample type and metadata, and the limits on channels and frames."""

import json
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from rbnb.model.errors import InvalidFrame, with_hint
from rbnb.model.nesting import MAX_DEPTH, is_too_deep
from rbnb.model.times import MAX_TIME

MAX_CHANNELS = 10_000
# If a value does not fit its channel, a device stores it as text in `CHANNEL/unfit`. If a limit
# leaves no room for another channel, the value goes to the channel named here. That is why this
# channel does not count against the limits on channels.
SHARED_UNFIT = "unfit"
MAX_FRAME_BYTES = 64 << 20
MAX_BLOCK_FRAMES = 1 << 18
MAX_RUNS = 100_000  # runs of samples at a steady rate, in one frame
MAX_METADATA_BYTES = 4096
MAX_VERSIONS = 1_000  # of one channel's metadata
MIXED_UNIT = "mixed"  # of a stretch of time whose samples have different units
# The attribute in which `rbnb mqtt` notes its progress. It changes all the time, and says nothing
# of the samples, so it has no history.
MQTT_NOTE = "mqtt_packets"
MAX_DIMENSIONS = 8

STRING_DTYPES = ("text", "blob")
NUMBER_DTYPES: dict[str, np.dtype[Any]] = {
    np.dtype(code).name: np.dtype(code).newbyteorder("<")
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
}


class SampleType(NamedTuple):
    """The type of one sample: a numpy number type with a shape, or "text" or "blob"."""

    dtype: str
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return self.dtype + (f"[{','.join(map(str, self.shape))}]" if self.shape else "")

    @property
    def nbytes(self) -> int:
        """The bytes in one sample. Only number types have a fixed size."""
        return NUMBER_DTYPES[self.dtype].itemsize * math.prod(self.shape)


@dataclass(frozen=True, slots=True)
class Channel:
    """A channel's type and metadata, or a change to them.

    A field that is None is not known yet. In a change, None leaves the field as it is.

    The metadata is that of the newest samples. `history` has the earlier versions, oldest first,
    each with the time before which it held. They have no type, and no history of their own.
    """

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    unit: str | None = None
    description: str | None = None
    mime: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[tuple[int, "Channel"], ...] = ()

    @property
    def type(self) -> SampleType:
        """The sample type. It is a scalar float64 until a sample or a registration fixes it."""
        return SampleType(self.dtype or "float64", self.shape or ())

    def has_type(self, kind: SampleType) -> bool:
        return self.dtype == kind.dtype and self.shape == kind.shape

    def retyped(self, kind: SampleType) -> "Channel":
        """Return a channel with the same metadata and another sample type."""
        return replace(self, dtype=kind.dtype, shape=kind.shape)

    @property
    def metadata(self) -> "Channel":
        """Its newest metadata, without its type and its history."""
        return Channel(None, None, self.unit, self.description, self.mime, self.attributes)

    @property
    def versions(self) -> list[tuple[int, "Channel"]]:
        """Each version of its metadata, the newest too, with the time before which it holds."""
        return [*self.history, (MAX_TIME + 1, self.metadata)]

    @property
    def units(self) -> list[str]:
        """The different units that it has had, oldest first."""
        units = (each.unit for _, each in self.versions)
        return [unit for unit in dict.fromkeys(units) if unit is not None]

    @property
    def sole_unit(self) -> str | None:
        """Its unit, or None if that has changed."""
        return None if self.history and len(self.units) > 1 else self.unit

    def with_versions(self, versions: Sequence[tuple[int, "Channel"]]) -> "Channel":
        """Return a channel of the same type with these versions of its metadata."""
        *history, (_, newest) = versions
        return replace(newest, dtype=self.dtype, shape=self.shape, history=tuple(history))

    def during(self, low: int, high: int) -> "Channel":
        """Return the channel with only the metadata that holds from `low` to `high` inclusive."""
        if not self.history:
            return self
        first = bisect_right(self.history, min(low, high), key=itemgetter(0))
        last = bisect_right(self.history, high, key=itemgetter(0))
        if last == len(self.history) and not first:
            return self
        newest = self.history[last][1] if last < len(self.history) else self.metadata
        return self.with_versions([*self.history[first:last], (MAX_TIME + 1, newest)])

    def of_samples(self, low: int, high: int, first_from: Callable[[int], int | None]) -> "Channel":
        """Return the channel with only the metadata that its samples from `low` to `high` have.

        `first_from` gives the time of the first sample at or after a time. With no such samples,
        the metadata is that of `high`.
        """
        if not (channel := self.during(low, high)).history:
            return channel
        versions, kept, time = channel.versions, list[tuple[int, Channel]](), low
        while time <= high and (found := first_from(time)) is not None and found <= high:
            kept.append(versions[bisect_right(versions, found, key=itemgetter(0))])
            time = kept[-1][0] if kept[-1] is not versions[-1] else high + 1
        return channel.with_versions(kept or versions[-1:])

    def updated(self, name: str, change: "Channel") -> "Channel":
        """Return the channel with a change applied. The dtype and shape can be set only once."""
        if change.dtype is not None and self.dtype not in (None, change.dtype):
            raise InvalidFrame(f"channel {name!r} has dtype {self.dtype}, not {change.dtype}")
        if change.shape is not None and self.shape not in (None, change.shape):
            raise InvalidFrame(
                f"channel {name!r} has samples of shape {self.shape}, not {change.shape}"
            )
        channel = Channel(
            change.dtype if self.dtype is None else self.dtype,
            change.shape if self.shape is None else self.shape,
            self.unit if change.unit is None else change.unit,
            self.description if change.description is None else change.description,
            self.mime if change.mime is None else change.mime,
            {**self.attributes, **change.attributes},
            self.history,
        )
        channel._check(name)
        return channel

    def _check(self, name: str) -> None:
        dtype = "uint8" if self.dtype is None else self.dtype  # the smallest, until it is known
        check_type(name, SampleType(dtype, self.shape or ()))
        texts = [each for each in (self.unit, self.description, self.mime) if each is not None]
        try:
            _check_depth(self.attributes)
            attributes = json.dumps(self.attributes, ensure_ascii=False, allow_nan=False)
            if wrong := [each for each in texts if not isinstance(each, str)]:
                raise TypeError(f"{wrong[0]!r} is not text")
            size = len("".join([*texts, attributes]).encode())
        except (TypeError, ValueError) as error:
            raise InvalidFrame(
                f"channel {name!r}: unit, description and mime must be text,"
                f" and attributes JSON values: {error}"
            ) from None
        if size > MAX_METADATA_BYTES:
            raise InvalidFrame(
                f"channel {name!r} has {size:,} bytes of metadata;"
                f" the limit is {MAX_METADATA_BYTES:,}"
            )


def to_attributes(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Copy a user's attributes as plain JSON values, converting numpy's types to Python's.

    Raises `TypeError` or `ValueError` for a value that JSON cannot hold.
    """
    _check_depth(attributes := dict(given or {}))
    return dict(json.loads(json.dumps(attributes, default=_as_json)))


def _check_depth(attributes: Mapping[str, Any]) -> None:
    if is_too_deep(attributes):
        raise ValueError(f"attributes can be nested {MAX_DEPTH} levels deep")


def _as_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"attributes must be JSON values, not {type(value).__name__}")
    return value.tolist()


def check_type(name: str, kind: SampleType) -> None:
    """Raise `InvalidFrame` unless a channel can have this sample type."""
    if kind.dtype in STRING_DTYPES:
        if kind.shape:
            raise InvalidFrame(f"channel {name!r}: {kind.dtype} cannot have shape {kind.shape}")
    elif kind.dtype not in NUMBER_DTYPES:
        raise InvalidFrame(
            f"channel {name!r}: dtype {kind.dtype[:40]!r} is not a number type, 'text' or 'blob'"
        )
    elif len(kind.shape) > MAX_DIMENSIONS or min(kind.shape, default=1) < 1:
        raise InvalidFrame(
            f"channel {name!r}: a sample cannot have shape {kind.shape[: MAX_DIMENSIONS + 1]};"
            f" it has up to {MAX_DIMENSIONS} axes, and none is empty"
        )
    else:
        check_frame_size(kind.nbytes)


def check_frame_size(nbytes: int) -> None:
    if nbytes > MAX_FRAME_BYTES:
        cause = f"a frame of {nbytes:,} bytes is over the limit of {MAX_FRAME_BYTES >> 20} MiB"
        raise with_hint(InvalidFrame(cause), "; flush it in parts")


def check_channel_count(count: int, *, with_unfit: bool = False) -> None:
    """Refuse too many channels. `with_unfit` says that `count` includes `SHARED_UNFIT`."""
    if count - with_unfit > MAX_CHANNELS:
        raise InvalidFrame(f"a source can have {MAX_CHANNELS:,} channels, not {count:,}")
