"""Numbers as tables spell them, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

from rbnb.model.errors import InvalidArgument

_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_FOREIGN = re.compile(
    r"""[+-]?(?:
        [0-9]+,[0-9]+
      | [0-9]{1,3}(?:,[0-9]{3})+(?:\.[0-9]+)?
      | [0-9]{1,3}(?:\.[0-9]{3}){1,2}(?:,[0-9]+)?  # one more group would be an IP address
      | [0-9]{1,3}(?:[\s'\N{RIGHT SINGLE QUOTATION MARK}][0-9]{3})+(?:[.,][0-9]+)?
    )""",
    re.VERBOSE,
)
_ADVICE = "write numbers like 1234.5, with no thousands separator"


class Spelling:
    """How one column writes its numbers. A comma can be a decimal mark if it is no separator."""

    def __init__(self, separator: str) -> None:
        self._comma = "." if separator == "," else ","
        self.certain_marks: set[str] = set()
        # For each mark, the first line and cell in which it could also group thousands.
        self.doubts: dict[str, tuple[int, str]] = {}

    def plain(self, cell: str) -> str:
        """The cell as Python would write it, if it is a number."""
        return cell.strip().lower().replace(self._comma, ".").replace("\N{MINUS SIGN}", "-")

    def observe(self, number: str, line: int) -> None:
        mark = "," if "," in number else "."
        if mark not in number or self._comma != ",":
            return
        number = number.strip().replace("\N{MINUS SIGN}", "-")
        if _EITHER_WAY.fullmatch(number):
            self.doubts.setdefault(mark, (line, number))
        else:
            self.certain_marks.add(mark)


class BadNumber(InvalidArgument):
    """A cell that turns out to be unreadable only once the whole file has been seen."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{cause}: {_ADVICE}")
        self.line = line


def is_foreign_number(cell: str) -> bool:
    """Whether a cell that cannot be read as a number is meant as one, like `1.234,5`."""
    return bool(_FOREIGN.fullmatch(cell.strip()))


def settle_marks(columns: Sequence[Spelling]) -> list[tuple[int, str]]:
    """Refuse a cell like `1,234` unless its column, or else the file, shows what the mark means.

    With nothing to go by, a point is a decimal point. Returns the cells taken so on trust.
    """
    in_file = {mark for column in columns for mark in column.certain_marks}
    for column in columns:
        for mark, (line, cell) in column.doubts.items():
            if (column.certain_marks or in_file or {"."}) != {mark}:
                readings = f"{cell.replace(mark, '.')} or {cell.replace(mark, '')}"
                raise BadNumber(line, f"{cell!r} may mean {readings}")
    return [] if in_file else [doubt for column in columns for doubt in column.doubts.values()]
