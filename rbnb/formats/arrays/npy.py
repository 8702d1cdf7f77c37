"""Writes series as an npy file of records, with the field `time` and a field for each channel.

`numpy.load` refuses a header of over 10,000 bytes, and a few hundred names fill that. In that case,
channels of one type become the columns of one field, and a second array in the file lists their
names.
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series

_ALIGNMENT = 64
_MAX_HEADER_BYTES = 10_000
_MOST_RECORDS = 2**63  # the count that makes the longest header
_TIME = "time", "<M8[ns]"


def check_records(chunk: Mapping[str, Series]) -> None:
    """Raise unless all channels hold numbers and have the same times."""
    series = list(chunk.values())
    for each in series:
        if each.values.dtype.kind == "O":
            raise InvalidArgument(f"{each.name!r} holds {each.dtype}, and npy only numbers")
        if not np.array_equal(each.times, series[0].times):
            raise InvalidArgument(
                f"{series[0].name!r} and {each.name!r} differ in their times,"
                " so one npy file cannot hold both"
            )


class NpyRecords:
    """Encodes chunks as npy records.

    The dtype depends only on the channels, not on their samples.
    """

    def __init__(self, chunk: Mapping[str, Series]) -> None:
        types = {name: (each.values.dtype, each.values.shape[1:]) for name, each in chunk.items()}
        self.dtype = np.dtype([_TIME, *((name, *kind) for name, kind in types.items())])
        # Each channel's field and column, if channels share fields.
        self._places: dict[str, tuple[str, int]] = {}
        if _is_loadable(self.dtype):
            return
        alike: dict[tuple[np.dtype[Any], tuple[int, ...]], list[str]] = {}
        for name, kind in types.items():
            alike.setdefault(kind, []).append(name)
        fields = []
        for number, ((dtype, shape), names) in enumerate(alike.items(), 1):
            field = "values" if number == 1 else f"values{number}"
            fields.append((field, dtype, (len(names), *shape)))
            self._places |= {name: (field, column) for column, name in enumerate(names)}
        self.dtype = np.dtype([_TIME, *fields])
        if not _is_loadable(self.dtype):
            raise InvalidArgument(
                f"these channels have {len(fields):,} types and shapes, which is more than"
                " numpy.load takes from one npy file: ask for fewer channels"
            )

    def encoded(self, chunk: Mapping[str, Series]) -> bytes:
        check_records(chunk)
        records = np.empty(min(map(len, chunk.values()), default=0), self.dtype)
        for name, each in chunk.items():
            field, column = self._places.get(name, (name, ...))
            records["time"], records[field][:, column] = each.times, each.values
        return records.tobytes()

    def trailer(self) -> bytes:
        """Return the array that follows the records and gives each channel's field and column.

        It is empty if every channel has a field of its own name.
        """
        if not self._places:
            return b""
        width = max(map(len, self._places))
        dtype = np.dtype([("channel", f"<U{width}"), ("field", "<U9"), ("column", "<i4")])
        table = np.array([(name, *place) for name, place in self._places.items()], dtype)
        return npy_header(dtype, len(table)) + table.tobytes()


def npy_header(dtype: np.dtype[Any], *shape: int) -> bytes:
    """Return the header of an npy file.

    Names outside ASCII are escaped, so version 3 of the format, which has UTF-8, is never needed.
    """
    descr = dtype.descr if dtype.names else dtype.str
    # Some readers of plain arrays expect numpy's own spacing, so only the list of fields is
    # compacted.
    text = f"{{'descr': {_compact(descr)}, 'fortran_order': False, 'shape': {shape}}}"
    version, length = (1, "H") if len(text) < 2**16 - _ALIGNMENT else (2, "I")
    start = struct.Struct(f"<6sBB{length}")
    text += " " * (-(start.size + len(text) + 1) % _ALIGNMENT) + "\n"
    return start.pack(b"\x93NUMPY", version, 0, len(text)) + text.encode()


def _compact(descr: Any) -> str:
    """Write a dtype's description as `ascii` would, but with no spaces."""
    if isinstance(descr, list):
        return f"[{','.join(map(_compact, descr))}]"
    if isinstance(descr, tuple):
        return f"({','.join(map(_compact, descr))}{',' * (len(descr) == 1)})"
    return ascii(descr)


def _is_loadable(dtype: np.dtype[Any]) -> bool:
    return len(npy_header(dtype, _MOST_RECORDS)) <= _MAX_HEADER_BYTES
