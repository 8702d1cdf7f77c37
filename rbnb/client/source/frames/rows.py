"""The fast path of `flush`, for a dict of single samples with the same keys as the last one.

The queued form of such a frame is called a row. A loop over the channels would double the time that
making a row takes, so a function is generated for each set of keys and types. No text from the user
goes into that function's source.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from rbnb.client.source.frames.encoders import STRUCT_CODES, Encoder, struct_code
from rbnb.client.source.frames.queued_frame import (
    CHUNK_OVERHEAD,
    PIECE_OVERHEAD,
    SURELY_SMALL,
    LateMode,
    RecordFormat,
)
from rbnb.client.source.timing.stamper import next_stamp
from rbnb.model.channel import NUMBER_DTYPES


class RowPacker(NamedTuple):
    """A generated function that makes rows for one group of channels.

    `pack(data, time, late)` returns the row, and notes its time in the group. `late` is the frame's
    mode if the user gave the time, and None if that is the clock's. It returns None for any other
    kind of frame, for one that may have to be refused, and once the group's `takes_rows` is false.

    A row is a record in the format `packing`. Text and blobs fit no record, so with those `packing`
    is None, and a row is a pair of a `FramePiece` and its size in the queue.
    """

    pack: Callable[[Any, int, LateMode | None], Any]
    packing: RecordFormat | None
    types: list[type]


def make_packer(
    group: Any, keys: Sequence[Any], encoders: Sequence[Encoder], types: list[type], stamps: bool
) -> RowPacker:
    """Generate the packer for dicts that have these keys, and values of these Python types.

    Unless `stamps` is true, it takes only frames that have their own time.
    """
    names: dict[str, Any] = {"group": group, "next_stamp": next_stamp}
    gets, tests, values = [], [f"len(data) == {len(encoders)}"], {}
    tests += [] if stamps else ["late"]
    for at, (key, encoder, given) in enumerate(zip(keys, encoders, types, strict=True)):
        kind = encoder.kind
        names |= {f"key{at}": key, f"type{at}": given, f"convert{at}": encoder.one[given]}
        gets.append(f"v{at} = data[key{at}]")
        tests.append(f"type(v{at}) is type{at}")
        values[encoder] = f"v{at}" if struct_code(kind, given) else f"convert{at}(v{at})"
        if given is np.ndarray and kind.shape and kind.dtype != "bool":
            names |= {f"shape{at}": kind.shape, f"dtype{at}": NUMBER_DTYPES[kind.dtype]}
            fits = f"v{at}.shape == shape{at} and v{at}.dtype == dtype{at}"
            values[encoder] = f"v{at}.tobytes() if {fits} else {values[encoder]}"
    if any(encoder.is_string for encoder in encoders):
        packing, make = None, _as_piece(values)
    else:
        packing = RecordFormat(encoders, timed=True)
        names["pack"], make = _as_record(packing, values)
    exec(_compiled("; ".join(gets), " and ".join(tests), make), names)
    return RowPacker(names.pop("row"), packing, types)


def _as_record(
    packing: RecordFormat, values: dict[Encoder, str]
) -> tuple[Callable[..., bytes], tuple[str, ...]]:
    """Return the function `pack` and the statement that calls it, for a row of numbers.

    `values` has the expression that gives each channel's value.
    """
    codes, arguments = "<q", []
    for encoder in packing.encoders:
        code = None if encoder.kind.shape else STRUCT_CODES.get(encoder.kind.dtype)
        codes += code or f"{encoder.width}s"
        # `struct` has no code for a complex number, so it is packed as the bytes of a numpy scalar.
        arguments.append(values[encoder] + ("" if code or encoder.kind.shape else ".tobytes()"))
    return struct.Struct(codes).pack, (f"made = pack(time, {', '.join(arguments)})",)


def _as_piece(values: dict[Encoder, str]) -> tuple[str, ...]:
    """Return the statements that make a row with text or blobs.

    They return None for a frame that may be too large, so that the builder checks its size.
    """
    overhead = PIECE_OVERHEAD + 8 + CHUNK_OVERHEAD * len(values)
    lengths = [f"len(chunks[{at}])" for at, encoder in enumerate(values) if encoder.native is None]
    return (
        f"chunks = ({', '.join(values.values())},)",
        f"size = sum(({', '.join(lengths)},), {overhead})",
        f"if size >= {SURELY_SMALL}: return None",
        "made = (group.names, chunks, 1, time), size",
    )


@lru_cache(maxsize=256)
def _compiled(gets: str, tests: str, make: tuple[str, ...]) -> CodeType:
    """Compile the source of the function `row`, which becomes `RowPacker.pack`.

    `gets` reads the values from the dict, `tests` checks their types, and `make` builds the row.
    """
    lines = (
        "def row(data, time, late):",
        "    if type(data) is not dict or not group.takes_rows: return None",
        "    if late is None:",
        "        if time <= group.stamp: time = next_stamp(group.stamp, time)",
        "    elif (time < group.last or time < group.floor) and late == 'refuse': return None",
        f"    try: {gets}",
        "    except KeyError: return None",
        f"    if {tests}:",
        *(f"        {statement}" for statement in make),
        "        if late is None: group.stamp = time",
        "        if time > group.last: group.last = time",
        "        return made",
    )
    return compile("\n".join(lines), "<row>", "exec")
