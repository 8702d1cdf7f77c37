"""Infers the type of a column of text cells, and converts the cells to samples.

A column is taken for numbers until a cell shows otherwise. A channel's type can never change, so
numbers that are merely written in an unsupported way are refused, and not stored as text. A
*marker* is a cell, such as `NA` or `-999`, that stands for a missing value.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.formula_escape import unescape_formula
from rbnb.formats.tables.number_format import NUMBER, UNSUPPORTED_NUMBER, NumberFormat, bad_number
from rbnb.formats.tables.row_buffer import Samples
from rbnb.formats.tables.table import BadLine, to_mask
from rbnb.model.channel import Channel
from rbnb.model.samples import EXACT_IN_FLOAT64
from rbnb.model.times import Int64s

MISSING = frozenset(["", "na", "n/a", "n.a.", "#n/a", "null", "none", "missing", "?", "\\n"])
MISSING |= {"-" * length for length in range(1, 6)} | {"--.-", "---.-"}
MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}  # a failed formula

_MISSING = pa.array(sorted(MISSING))
_BOOLS = pa.array(["true", "false"])
_INTEGER = r"^[+-]?[0-9]{1,30}$"
# Numbers that loggers often write for a missing value.
_LOW_MARKERS = (-999, -999.9, -999.99, -9999, -9999.9, -99999, -6999, -7999)
_HIGH_MARKERS = (999, 999.9, 999.99, 9999, 9999.9, 99999)
_USUAL_MARKERS = _LOW_MARKERS + _HIGH_MARKERS


class ValueColumn:
    """A `Column` whose type is inferred from its cells: float64, an integer, bool or text.

    `missing` are this column's own markers. Unlike those in `MISSING`, they also apply to text.
    """

    _formulas_escaped = True  # an export may have put an apostrophe before a formula

    def __init__(self, missing: Sequence[str], *, point_is_decimal: bool, trim: bool) -> None:
        self.number_format = NumberFormat(point_is_decimal)
        self.needs_reread = False
        self._dtype = "float64"
        self._trim = trim
        self.markers = list(missing)
        self._markers = pa.array(["", *missing])
        self._marker_values = numeric_markers(missing)
        self._needs_no_tidying = True  # all cells so far have converted without `_tidy`
        self.has_numbers = self._has_fractions = False
        # The line and cell that made the column text.
        self._first_text: tuple[int, str] | None = None
        self._only_unsupported = False  # its only text is numbers in forms that are not read
        self.least = self.most = 0.0

    @property
    def channel(self) -> Channel:
        return Channel(self._dtype, ())

    @property
    def is_text(self) -> bool:
        return self._dtype == "text"

    @property
    def settled_mark(self) -> str | None:
        """The decimal mark with which pyarrow may convert further cells itself, before `read`.

        It is "" for whole numbers, and None while the column still needs its cells as text.
        """
        marks, ambiguous = self.number_format.certain_marks, self.number_format.ambiguous
        if self._dtype != "float64" or not self.has_numbers:
            return None
        if self._has_fractions and len(marks) == 1:
            return next(iter(marks))
        return None if marks or ambiguous or self._has_fractions else ""

    def expect(self, dtype: str | None) -> None:
        """Start as text if the ring's channel is, which the cells alone might not show."""
        if dtype == "text":
            self._dtype = dtype

    def notes(self, name: str) -> list[str]:
        if self._first_text and self.has_numbers:
            line, cell = self._first_text
            return [
                f"Column {name!r} is text, since line {line} has {cell[:40]!r};"
                " if that marks a missing number, give it to --missing."
            ]
        return []

    def check(self, *, alone: bool) -> None:
        """After the last row, refuse a column that became text only through unreadable numbers.

        `alone` means that it is the table's only column. Text there is probably several columns.
        """
        if self._first_text:
            line, cell = self._first_text
            if self._only_unsupported:
                raise bad_number(line, f"cannot read {cell!r} as a number")
            if alone:
                raise BadLine(
                    line,
                    f"{cell[:40]!r} is not a number; if it is several, separate them by commas,"
                    " semicolons or tabs, and if it is the header, give --header-row",
                )

    def become_text(self, line: int, cell: str) -> None:
        self._first_text = self._first_text or (line, cell)
        self._become("text")

    def read(self, cells: pa.Array, lines: Int64s) -> Samples:
        """Convert cells to samples, and change the column's type if they do not fit it."""
        if cells.type == pa.float64():
            return self._number_samples(cells)
        if cells.type == pa.int64():
            least, most = (each.as_py() for each in pc.min_max(cells).values())
            if max(-least, most) < EXACT_IN_FLOAT64:
                return self._number_samples(cells.cast("float64", safe=False))
            cells = cells.cast("string")
        while True:
            if self._dtype == "text":
                return self._texts(cells)
            if samples := (self._bools if self._dtype == "bool" else self._numbers)(cells, lines):
                return samples

    def _become(self, dtype: str) -> None:
        self.needs_reread |= dtype != self._dtype
        self._dtype = dtype

    def _numbers(self, cells: pa.Array, lines: Int64s) -> Samples | None:
        """Convert cells to numbers, or return None if the column turns out to have another type."""
        plain, numbers = cells, None
        if self._needs_no_tidying:
            numbers = _cast(cells, "float64")
            self._needs_no_tidying = numbers is not None
        if numbers is None:
            plain = self._tidy(cells)
            if (numbers := _cast(plain, "float64")) is None:
                self._not_numbers(cells, plain, lines)
                return None
        self.number_format.observe(cells, lines)
        samples = self._number_samples(numbers)
        if self._has_fractions or not len(samples.values):
            return samples
        large = max(-self.least, self.most) >= EXACT_IN_FLOAT64
        if large or self._dtype != "float64":
            return self._integers(plain, samples)
        self._has_fractions = bool((np.floor(samples.values) < samples.values).any())
        return samples

    def _number_samples(self, numbers: pa.Array) -> Samples:
        """Return numbers as samples, without the markers, and note the least and the greatest."""
        samples = drop_markers(samples_of(numbers), self._marker_values)
        if len(samples.values):
            self.has_numbers = True
            self.least = min(self.least, float(np.fmin.reduce(samples.values)))
            self.most = max(self.most, float(np.fmax.reduce(samples.values)))
        return samples

    def _integers(self, plain: pa.Array, samples: Samples) -> Samples | None:
        """Convert whole numbers exactly, where a float would round them.

        Returns None if they are too large for 64 bits, which makes the column text.
        """
        if samples.present is not None:
            plain = plain.filter(pa.array(samples.present))
        if not pc.all(pc.match_substring_regex(plain, _INTEGER)).as_py():
            self._has_fractions = True
            self._become("float64")
            return samples
        for dtype in ("int64", "uint64")[self._dtype == "uint64" :]:
            if (numbers := _cast(pc.ascii_ltrim(plain, "+"), dtype)) is not None:
                self._become(dtype)
                return Samples(samples.present, numbers.to_numpy())
        self._become("text")
        return None

    def _tidy(self, cells: pa.Array) -> pa.Array:
        """Rewrite numbers as Python would write them, and markers as null."""
        cells = pc.utf8_trim_whitespace(cells)
        gone = pc.or_(pc.is_in(cells, self._markers), pc.is_in(pc.ascii_lower(cells), _MISSING))
        return self.number_format.plain(pc.if_else(gone, None, cells))

    def _not_numbers(self, cells: pa.Array, plain: pa.Array, lines: Int64s) -> None:
        """Change the column's type to bool or text, since some of these cells are not numbers."""
        numeric = pc.match_substring_regex(plain, NUMBER)
        self.has_numbers |= bool(pc.any(numeric).as_py())
        if not self.has_numbers and _are_bools(plain):
            self._become("bool")
            return
        row = int(to_mask(pc.invert(numeric)).argmax())
        self._only_unsupported = True
        self.become_text(int(lines[row]), cells[row].as_py().strip())

    def _bools(self, cells: pa.Array, lines: Int64s) -> Samples | None:
        plain = pc.ascii_lower(self._tidy(cells))
        if _are_bools(plain):
            return samples_of(pc.equal(plain, "true"))
        row = int((to_mask(plain.is_valid()) & ~to_mask(pc.is_in(plain, _BOOLS))).argmax())
        self.has_numbers = True
        self.become_text(int(lines[row]), cells[row].as_py().strip())
        return None

    def _texts(self, cells: pa.Array) -> Samples:
        """Return cells as text samples, without the markers and any escape of a formula."""
        trimmed = pc.utf8_trim_whitespace(cells)
        if self._only_unsupported:
            numeric = pc.match_substring_regex(self._tidy(cells), NUMBER)
            meant = pc.or_(numeric, pc.match_substring_regex(trimmed, UNSUPPORTED_NUMBER))
            self._only_unsupported = pc.all(meant, min_count=0).as_py()
        cells = trimmed if self._trim else cells
        cells = pc.if_else(pc.is_in(cells, self._markers), None, cells)
        coded = cells.dictionary_encode()  # a logger's texts repeat
        texts = coded.dictionary.to_numpy(zero_copy_only=False)
        escaped = to_mask(pc.starts_with(coded.dictionary, "'")) & self._formulas_escaped
        for at in np.flatnonzero(escaped):
            texts[at] = unescape_formula(texts[at])
        present, codes = samples_of(coded.indices)
        return Samples(present, texts[codes])


def notes_on_likely_markers(columns: Mapping[str, ValueColumn]) -> list[str]:
    """Return notes on numbers that may be markers, which the user did not give to `--missing`.

    A column's least or greatest number is suspect if loggers often use it as a marker. So is any
    number of -99 or less that is the least in three or more columns.
    """
    names: dict[float, list[str]] = {}
    for name, column in columns.items():
        if column.least <= -99 and not column.is_text:
            names.setdefault(column.least, []).append(name)
        if column.most in _HIGH_MARKERS and not column.is_text:
            names.setdefault(column.most, []).append(name)
    return [
        f"Column {first!r}{f' and {len(others)} more have' if others else ' has'} {mark:g};"
        f" if that marks a missing number, give --missing={mark:g}."
        for mark, (first, *others) in names.items()
        if mark in _USUAL_MARKERS or len(others) > 1
    ]


def samples_of(cells: pa.Array) -> Samples:
    """Convert an Arrow array to samples, with no sample where it is null."""
    present = to_mask(cells.is_valid()) if cells.null_count else None
    kept = cells if present is None else cells.drop_null()
    return Samples(present, kept.to_numpy(zero_copy_only=False))


def numeric_markers(missing: Sequence[str]) -> list[float]:
    """Return the markers that are numbers, as floats, so that -200 also matches -200.0."""
    numbers = []
    for mark in missing:
        with suppress(ValueError):
            numbers.append(float(mark.replace(",", ".")))
    return numbers


def is_missing_marker(number: str, missing: Sequence[str]) -> bool:
    """Whether this number is one of the given markers, or one that loggers often use."""
    return numeric_markers([number])[0] in (*_USUAL_MARKERS, *numeric_markers(missing))


def drop_markers(samples: Samples, marks: Sequence[float]) -> Samples:
    """Remove the samples whose value is one of these markers."""
    if not marks:
        return samples
    values = samples.values
    kept = ~np.isin(values, np.array(marks, values.dtype if values.dtype.kind == "f" else None))
    if np.isnan(marks).any():
        kept &= ~np.isnan(values)
    if kept.all():
        return samples
    present = np.ones(len(kept), bool) if samples.present is None else samples.present.copy()
    present[present] = kept
    return Samples(present, samples.values[kept])


def _are_bools(plain: pa.Array) -> bool:
    return bool(pc.all(pc.is_in(pc.ascii_lower(plain.drop_null()), _BOOLS), min_count=0).as_py())


def _cast(cells: pa.Array, dtype: str) -> pa.Array | None:
    try:
        return cells.cast(dtype)
    except pa.ArrowInvalid:
        return None
