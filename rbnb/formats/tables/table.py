"""The interfaces that all table formats share: tables, columns, and readers of times."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from rbnb.formats.tables.row_buffer import Samples
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import not_found
from rbnb.model.times import Int64s

# A label that ends in a unit in brackets. With no space before it, the unit must start with °, % or
# µ.
_UNIT = re.compile(r".*\S(?:\s+[(\[]([^()\[\]]{1,24})[)\]]|[(\[]([°%µ][^()\[\]]{0,8})[)\]])")


class BadLine(InvalidArgument):
    """An error on one line of a table.

    The reader adds the file's name and the line to the message.
    """

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = int(line)


@dataclass(slots=True)
class Heading:
    """What a table's header says about one column."""

    label: str  # as the file has it
    name: str  # the name for its channel
    unit: str | None = None
    description: str | None = None
    missing: tuple[str, ...] = ()  # the cells, such as -999, that stand for a missing value
    wanted: bool = True  # import it, unless `--columns` says otherwise
    rate: Fraction | None = None  # the sample rate that an export recorded for it
    is_time: bool = False  # its Parquet type is a timestamp

    @classmethod
    def of(cls, label: str) -> "Heading":
        """Make a heading from a label, which may end in a unit.

        `temp (°C)` has a unit, and `CO(GT)` and `mic[0]` have none.
        """
        found = _UNIT.fullmatch(label)
        unit = (found[1] or found[2]).strip() if found else ""
        return cls(label, label, None if unit.isdigit() else unit or None)


class TableRows(NamedTuple):
    """A chunk of a table's rows: the line number of each, and their cells by column."""

    lines: Int64s
    cells: dict[int, pa.Array]  # by the column's index

    def take(self, kept: np.ndarray) -> "TableRows":
        """Return the rows for which the mask `kept` is true."""
        mask = pa.array(kept)
        return TableRows(
            self.lines[kept], {at: each.filter(mask) for at, each in self.cells.items()}
        )

    def texts(self, row: int) -> list[str]:
        cells = (each[row].as_py() for each in self.cells.values())
        return ["" if each is None else str(each).strip() for each in cells]


class Column(Protocol):
    """Converts one column's cells to samples, and describes the channel that they go to."""

    # Set when a cell has changed the column's type, so that the earlier cells must be read again.
    needs_reread: bool

    @property
    def channel(self) -> Channel: ...

    def read(self, cells: pa.Array, lines: Int64s) -> Samples: ...


class RowTimes(NamedTuple):
    """The times of a chunk of rows, as the file states them."""

    times: Int64s
    zoned: np.ndarray  # true where the time is UTC, and false where it is local
    good: np.ndarray  # false where the row has no readable time


class TimeReader(Protocol):
    """Parses the cells of a table's time column."""

    dated: bool  # if false, the times count from the start of the recording
    needs_reread: bool  # as in `Column`

    def restart(self) -> None:
        """Forget the rows so far, since the table is to be read again from its start."""

    def read(self, cells: pa.Array, lines: Int64s) -> RowTimes: ...

    def why_invalid(self, cell: str) -> str:
        """Explain why this cell is not a valid time, for an error message."""

    def finish(self) -> list[str]:
        """After the last row, refuse what is still ambiguous, and return notes for the user."""


class Table(Protocol):
    """A file that is split into a header and rows of cells, which are not yet interpreted."""

    headings: list[Heading]
    has_header: bool
    point_is_decimal: bool  # a point in a number is surely a decimal point
    first_row: list[str]  # as text, to find the time column by
    titles: list[str]  # the lines above its rows
    # True for a logger's file. If day and month could be either way, the order is then chosen that
    # puts its rows closest together.
    short_intervals: bool

    @property
    def notes(self) -> list[str]: ...

    def chunks(self, *, resume: bool = False) -> Iterator[TableRows]:
        """Yield all rows or, with `resume`, those that have been added since the last call."""

    def has_only_grown(self) -> bool:
        """Whether the file has only been appended to since it was read, so reading can resume."""

    def column(self, index: int, missing: Sequence[str]) -> Column:
        """Return the converter for a column. `missing` are its markers of missing values."""


def column_indexes(wanted: Sequence[str], headings: Sequence[Heading]) -> list[int]:
    """Find the columns that the user named, by label or by number from 1.

    A text that matches no column may be a list of several, separated by commas.
    """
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
    """Convert Arrow booleans to a NumPy mask, in which a null is false."""
    return np.asarray(booleans.fill_null(False).to_numpy(zero_copy_only=False))
