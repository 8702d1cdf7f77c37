"""The packed row: one record for a dict of single numbers that has the same keys as the last.

Such a frame takes so little time that a loop over its channels would double it. So a function is
generated for each set of keys and types. No user's text is in its source.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from rbnb.client.source.frames import RecordFormat
from rbnb.client.source.slots import STRUCT_CODES, Slot, struct_code
from rbnb.model.channel import NUMBER_DTYPES


class RowPacker(NamedTuple):
    """`pack(data, time)` gives the record, and moves the group's `last` to that time.

    It gives None for any other frame, and once the group no longer `takes_rows`.
    """

    pack: Callable[[Any, int], bytes | None]
    packing: RecordFormat
    types: list[type]


def make_packer(
    group: Any, keys: Sequence[Any], slots: Sequence[Slot], types: list[type]
) -> RowPacker:
    packing = RecordFormat(slots, timed=True)
    places = {slot: place for place, slot in enumerate(slots)}
    names: dict[str, Any] = {"group": group}
    codes, gets, tests, values = "<q", [], [f"len(data) == {len(slots)}"], []
    for at, slot in enumerate(packing.slots):
        kind, given = slot.kind, types[places[slot]]
        names |= {f"key{at}": keys[places[slot]], f"type{at}": given}
        gets.append(f"v{at} = data[key{at}]")
        tests.append(f"type(v{at}) is type{at}")
        names[f"convert{at}"] = slot.one[given]
        code = None if kind.shape else STRUCT_CODES.get(kind.dtype)
        codes += code or f"{slot.width}s"
        if struct_code(kind, given):
            values.append(f"v{at}")
        elif given is np.ndarray and kind.shape and kind.dtype != "bool":
            names |= {f"shape{at}": kind.shape, f"dtype{at}": NUMBER_DTYPES[kind.dtype]}
            fits = f"v{at}.shape == shape{at} and v{at}.dtype == dtype{at}"
            values.append(f"v{at}.tobytes() if {fits} else convert{at}(v{at})")
        else:  # a complex number has no code, and is converted to one of numpy's
            values.append(f"convert{at}(v{at})" + ("" if code or kind.shape else ".tobytes()"))
    names["pack"] = struct.Struct(codes).pack
    exec(_compiled("; ".join(gets), " and ".join(tests), ", ".join(values)), names)
    return RowPacker(names.pop("row"), packing, types)


@lru_cache(maxsize=256)
def _compiled(gets: str, tests: str, values: str) -> CodeType:
    lines = (
        "def row(data, time):",
        "    if type(data) is not dict or time < group.last or not group.takes_rows: return None",
        f"    try: {gets}",
        "    except KeyError: return None",
        f"    if {tests}:",
        f"        record = pack(time, {values})",
        "        group.last = time",
        "        return record",
    )
    return compile("\n".join(lines), "<row>", "exec")
