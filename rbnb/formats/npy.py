"""Series as a NumPy file of records: the field `time`, and one for each channel."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series

_ALIGNMENT = 64


def check_records(chunk: Mapping[str, Series]) -> None:
    series = list(chunk.values())
    for each in series:
        if each.values.dtype.kind == "O":
            raise InvalidArgument(f"{each.name!r} holds {each.dtype}, and npy only numbers")
        if not np.array_equal(each.times, series[0].times):
            raise InvalidArgument(
                f"{series[0].name!r} and {each.name!r} differ in their times,"
                " so one npy file cannot hold both"
            )


def to_records(chunk: Mapping[str, Series]) -> np.ndarray:
    check_records(chunk)
    series = list(chunk.values())
    fields = [(name, each.values.dtype, each.values.shape[1:]) for name, each in chunk.items()]
    records = np.empty(len(series[0]) if series else 0, [("time", "<M8[ns]"), *fields])
    for name, each in chunk.items():
        records["time"], records[name] = each.times, each.values
    return records


def npy_header(dtype: np.dtype[Any], *shape: int) -> bytes:
    """Version 1 has names in Latin-1, and version 3 in UTF-8. With escapes, 1 serves for all."""
    descr = dtype.descr if dtype.names else dtype.str
    text = ascii({"descr": descr, "fortran_order": False, "shape": shape})
    version, length = (1, "H") if len(text) < 2**16 - _ALIGNMENT else (2, "I")
    start = struct.Struct(f"<6sBB{length}")
    text += " " * (-(start.size + len(text) + 1) % _ALIGNMENT) + "\n"
    return start.pack(b"\x93NUMPY", version, 0, len(text)) + text.encode()
