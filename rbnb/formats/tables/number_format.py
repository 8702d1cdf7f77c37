"""Reads numbers with a decimal point or comma, and refuses ambiguous ones like `1,234`.

A *mark* is a point or a comma within a number.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.tables.table import BadLine, to_mask
from rbnb.model.times import Int64s

FINITE = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"
NUMBER = rf"{FINITE}|^[+-]?(?i:nan|inf|infinity)$"
# Numbers in forms that are not read, such as with thousands separators or an accountant's minus.
# They are refused, so that their column is not silently taken for text.
UNSUPPORTED_NUMBER = (
    r"^(?:[+-]?(?:[0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?"
    r"|[0-9]{1,3}(?:\.[0-9]{3}){1,2}(?:,[0-9]+)?"  # one more group would be an IP address
    r"|[0-9]{1,3}(?:[\pZ'\x{2019}][0-9]{3})+(?:[.,][0-9]+)?)"
    r"|\([0-9]+[.,][0-9]+\)|[0-9][0-9.,]*-)$"
)
# Patterns for numbers that have both marks, keyed by their thousands separator. The last mark is
# the decimal one.
_GROUPED = {
    ",": r"^[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+\.[0-9]+$",
    ".": r"^[+-]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+,[0-9]+$",
}
_AMBIGUOUS = r"^\s*[+\-\x{2212}]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"


class NumberFormat:
    """Normalises one column's numbers, and gathers evidence of which decimal mark it uses."""

    def __init__(self, point_is_decimal: bool) -> None:
        self._point_is_decimal = point_is_decimal
        self.certain_marks: set[str] = set()  # the marks that have been seen as decimal marks
        # For each mark, the first line and cell in which it could also be a thousands separator.
        self.ambiguous: dict[str, tuple[int, str]] = {}

    def plain(self, cells: pa.Array) -> pa.Array:
        """Rewrite cells that are numbers as Python would write them."""
        data = _bytes_of(cells)
        if b"," in data and b"." in data:
            for mark, pattern in _GROUPED.items():
                grouped = pc.match_substring_regex(cells, pattern)
                cells = pc.if_else(grouped, pc.replace_substring(cells, mark, ""), cells)
            data = _bytes_of(cells)
        if not data.isascii():
            cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
        elif b"," in data:
            swapped = pa.py_buffer(data.replace(b",", b"."))
            buffers = [*cells.buffers()[:2], swapped]
            return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
        return cells if data.isascii() else pc.replace_substring(cells, ",", ".")

    def observe(self, numbers: pa.Array, lines: Int64s) -> None:
        """Note which marks are certainly decimal marks in these cells, and which are ambiguous."""
        data = _bytes_of(numbers)
        for mark in {".", ","} - self.certain_marks:
            if mark.encode() not in data:
                continue
            marked = to_mask(pc.match_substring_regex(numbers, rf"(\d[{mark}]|[{mark}]\d)[^.,]*$"))
            unclear = marked & to_mask(pc.match_substring_regex(numbers, _AMBIGUOUS))
            unclear &= not (self._point_is_decimal and mark == ".")
            if unclear.any():
                row = int(unclear.argmax())
                self.ambiguous.setdefault(mark, (int(lines[row]), numbers[row].as_py().strip()))
            if (marked & ~unclear).any():
                self.certain_marks.add(mark)


def bad_number(line: int, cause: str) -> BadLine:
    return BadLine(line, f"{cause}: write numbers like -1234.5, with no thousands separator")


def check_decimal_marks(columns: Sequence[NumberFormat]) -> list[str]:
    """Refuse a cell like `1,234` unless its column, or else the file, shows what the mark means.

    With no evidence at all, a point is taken as a decimal point, and a note on that is returned.
    """
    in_file = {mark for column in columns for mark in column.certain_marks}
    ambiguous = []
    for column in columns:
        for mark, (line, cell) in column.ambiguous.items():
            if (column.certain_marks or in_file or {"."}) != {mark}:
                readings = f"{cell.replace(mark, '.')} or {cell.replace(mark, '')}"
                raise bad_number(line, f"{cell!r} may mean {readings}")
            ambiguous.append((line, cell))
    if in_file or not ambiguous:
        return []
    line, cell = min(ambiguous)
    return [f"Points are read as decimal points, as in {cell} on line {line}."]


def _bytes_of(cells: pa.Array) -> bytes:
    """Return the bytes of all cells together, which are much quicker to search than each cell."""
    data = cells.buffers()[2]
    return b"" if data is None else bytes(data)
