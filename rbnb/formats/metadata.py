"""Converts a channel's metadata to and from the JSON values that exported files store."""

from collections.abc import Mapping
from typing import Any

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.samples import to_dtype
from rbnb.model.series import Series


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
