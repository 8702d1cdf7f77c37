"""What a table looks like, whether it is delimited text, JSON Lines or Parquet."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import not_found
from rbnb.model.times import Int64s

_UNIT = re.compile(r".*\S(?:\s+[(\[]([^()\[\]]{1,24})[)\]]|[(\[]([°%µ][^()\[\]]{0,8})[)\]])")


class BadLine(InvalidArgument):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = int(line)


@dataclass(slots=True)
class Heading:
    label: str  # as the file has it
    name: str  # for its channel
    unit: str | None = None
    description: str | None = None
    missing: tuple[str, ...] = ()
    wanted: bool = True  # unless `--columns` says otherwise
    rate: Fraction | None = None  # of the runs that its samples came from
    is_time: bool = False  # by its type

    @classmethod
    def of(cls, label: str) -> "Heading":
        """`temp (°C)` has a unit, and `CO(GT)` and `mic[0]` have none."""
        found = _UNIT.fullmatch(label)
        unit = (found[1] or found[2]).strip() if found else ""
        return cls(label, label, None if unit.isdigit() else unit or None)


class TableRows(NamedTuple):
    lines: Int64s
    cells: dict[int, pa.Array]  # by the column's place

    def take(self, kept: np.ndarray) -> "TableRows":
        mask = pa.array(kept)
        return TableRows(
            self.lines[kept], {at: each.filter(mask) for at, each in self.cells.items()}
        )

    def texts(self, row: int) -> list[str]:
        cells = (each[row].as_py() for each in self.cells.values())
        return ["" if each is None else str(each).strip() for each in cells]


class Samples(NamedTuple):
    """One column's part of some rows."""

    present: np.ndarray | None  # for each row; None if all have a sample
    values: np.ndarray


class Column(Protocol):
    # Set once a cell has changed its type, so that the samples before it must be read again.
    needs_reread: bool

    @property
    def channel(self) -> Channel: ...

    def read(self, cells: pa.Array, lines: Int64s) -> Samples: ...

    def notes(self, name: str) -> list[str]: ...


class RowTimes(NamedTuple):
    times: Int64s
    zoned: np.ndarray  # where not, the time is by a local clock
    good: np.ndarray  # where not, the row has none


class TimeReader(Protocol):
    dated: bool  # if not, its times count from a start
    needs_reread: bool  # as for a column

    def restart(self) -> None: ...

    def read(self, cells: pa.Array, lines: Int64s) -> RowTimes: ...

    def why_invalid(self, cell: str) -> str:
        """Why it is no time."""

    def finish(self) -> list[str]:
        """After the last row: refuse what is still unclear, and give notes on what is assumed."""


class Table(Protocol):
    headings: list[Heading]
    has_header: bool
    point_is_decimal: bool  # a point in a number is surely a decimal point
    first_row: list[str]
    titles: list[str]  # the lines above its rows
    short_intervals: bool  # it is from a logger that writes at short intervals

    @property
    def notes(self) -> list[str]: ...

    def chunks(self, *, resume: bool = False) -> Iterator[TableRows]:
        """All rows, or with `resume` those that have been added since the last call."""

    def has_only_grown(self) -> bool: ...

    def column(self, index: int, missing: Sequence[str]) -> Column: ...


def column_indexes(wanted: Sequence[str], headings: Sequence[Heading]) -> list[int]:
    """Columns by name or by number. A text that names none may list several, with commas."""
    known = {str(index + 1): index for index in range(len(headings))}
    for spell in (str.casefold, str):
        for index, each in reversed(list(enumerate(headings))):
            known[spell(each.name)] = known[spell(each.label)] = index
    indexes = []
    for text in wanted:
        for name in [text] if known.keys() & {text, text.casefold()} else text.split(","):
            found = known.get(name.strip(), known.get(name.strip().casefold()))
            if found is None:
                labels = [each.name for each in headings]
                raise InvalidArgument(str(not_found("column", name.strip(), labels)))
            indexes.append(found)
    return indexes


def to_mask(booleans: pa.Array) -> np.ndarray:
    """A null is false."""
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))
