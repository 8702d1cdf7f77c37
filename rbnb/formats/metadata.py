"""The metadata of exported files, which have room for one version of it, as JSON values."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.plurals import counted
from rbnb.model.samples import to_dtype
from rbnb.model.series import Series, whole_channel_of, with_channel
from rbnb.model.times import format_time


def check_one_unit(name: str, channel: Channel) -> None:
    """Refuse to export a window of a channel if its unit changes in it."""
    if len(channel.units) < 2:
        return
    versions = [(until, each.unit) for until, each in channel.versions if each.unit is not None]
    changes = [(at, old, new) for (at, old), (_, new) in pairwise(versions) if old != new]
    time, (old, new) = format_time(changes[0][0]), changes[0][1:]
    more = f", and {counted(len(changes) - 1, 'time')} more" * (len(changes) > 1)
    raise InvalidArgument(
        f"{name!r} changes its unit from {old!r} to {new!r} at {time}{more}, and an export cannot"
        f" mix units: export a window with the end {time}, and another with that start"
    )


def with_one_version(chunk: Mapping[str, Series]) -> Mapping[str, Series]:
    """Give a chunk's series the last metadata of their window, or refuse them if units differ.

    Each chunk describes the whole window, so the first is refused, before anything is written.
    """
    changed = {}
    for name, series in chunk.items():
        if (channel := whole_channel_of(series)).history:
            check_one_unit(name, channel)
            changed[name] = with_channel(series, replace(channel, history=()))
    return {**chunk, **changed} if changed else chunk


def metadata_of(series: Series) -> dict[str, Any]:
    """Return the type, unit, description, MIME type and attributes of a series, as JSON values."""
    values = series.values  # the caller may have replaced these with values of another type
    return {
        "dtype": series.dtype if values.dtype.kind == "O" else to_dtype(series.name, values.dtype),
        "shape": list(values.shape[1:]),
        "unit": series.unit,
        "description": series.description,
        "mime": series.mime,
        "attributes": series.attributes,
    }


def channel_from_metadata(name: str, dtype: str, shape: tuple[int, ...], metadata: Any) -> Channel:
    """Build a channel from the type that its samples have and a result of `metadata_of`."""
    if not isinstance(metadata, Mapping) or not isinstance(metadata.get("attributes", {}), Mapping):
        raise InvalidArgument(f"the metadata of {name!r} is not as an export writes it")
    unit, description, mime = map(metadata.get, ("unit", "description", "mime"))
    change = Channel(dtype, shape, unit, description, mime, metadata.get("attributes", {}))
    return Channel().updated(name, change)
