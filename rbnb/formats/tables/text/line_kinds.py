"""The first lines of a text file, and what each looks like: names, units, a row or a comment."""

import csv
import re
from typing import Any, NamedTuple

from rbnb.formats.tables.stray_lines import COMMENT, filled_cells
from rbnb.formats.tables.times.time_columns import is_time_name, looks_like_date
from rbnb.formats.tables.value_column import MISSING

_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_SYMBOL = re.compile(
    r"[(\[].*[)\]]|.*[°%µ/^²³].*|deg.*|utc|pp[mbt]|psi|rpm|lux|rad|sec|min|volts?"
    r"|[kmunch]?(?:[svagmlwjncfkht]|pa|hz|bar|db)",
    re.IGNORECASE,
)
_PLAIN_TIME = re.compile(r"(?:date.?time|time(?:stamp)?|date)(?: ?[(\[/].*)?", re.IGNORECASE)
# These also name columns.
_UNIT_WORD = re.compile(
    r"(?:milli|micro|kilo|[mun])?(?:sec|second|volt|amp|ampere|watt|ohm|meter|metre|gram)s?"
    r"|yr|mo|dy|hr|mn|hhmm|minutes|hours|celsius|fahrenheit|kelvin|percent|pascals?|newtons?"
    r"|counts|sequence",
    re.IGNORECASE,
)


class SplitLine(NamedTuple):
    number: int  # of its first line
    end: int  # and of its last
    cells: list[str]

    @property
    def width(self) -> int:
        """Without the separators at its end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)


def split(lines: list[str], separator: str, padded: bool, strict: bool) -> Any:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def split_lines(head: list[str], separator: str) -> list[SplitLine]:
    reader, lines = split(head, separator, True, False), list[SplitLine]()
    for cells in reader:
        number = lines[-1].end + 1 if lines else 1
        lines.append(SplitLine(number, reader.line_num, [each.strip() for each in cells]))
    return lines


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or looks_like_date(cell)


def has_values(cells: list[str]) -> bool:
    return any(map(is_value, cells))


def is_comment(line: SplitLine) -> bool:
    return bool(line.cells and re.match(COMMENT, line.cells[0]))


def names_time(line: SplitLine) -> bool:
    """`Date, 2025-03-01` is a note, and `time, 400, 410` a header."""
    cells = [each.lstrip("# ") for each in line.cells]
    noted = line.width == 2 and is_value(cells[1])
    return not noted and any(map(is_time_name, cells)) and not any(map(looks_like_date, cells))


def is_units(line: SplitLine) -> bool:
    cells = [each for each in filled_cells(line.cells) if each.lower() not in MISSING]
    if 2 * sum(bool(_SYMBOL.fullmatch(each)) for each in cells) >= max(len(cells), 1):
        return True
    words = [each.lstrip("# ") for each in cells if not is_value(each)]
    return 2 * sum(map(_is_unit, words)) > len(words) and _is_unit(words[0])


def is_units_of(line: SplitLine, names: SplitLine) -> bool:
    """`time,V` looks like units, but is the header below a title like `Time series, March`."""
    pairs = zip(line.cells, names.cells, strict=False)
    return is_units(line) and all(
        _PLAIN_TIME.fullmatch(name) for cell, name in pairs if _PLAIN_TIME.fullmatch(cell)
    )


def may_be_units(line: SplitLine) -> bool:
    cells = filled_cells(line.cells)
    numbers = 2 * sum(map(is_value, cells)) > len(cells) and not any(map(_is_unit, cells))
    return not numbers and not any(map(looks_like_date, cells))


def is_spoiled_row(line: SplitLine) -> bool:
    """It has a time that cannot be read, or numbers alone."""
    cells = filled_cells(line.cells)
    return bool(cells and (re.match(r"\d+[-/.:]\d+[-/.:]", cells[0]) or all(map(is_value, cells))))


def _is_unit(cell: str) -> bool:
    return bool(_SYMBOL.fullmatch(cell) or _UNIT_WORD.fullmatch(cell))
