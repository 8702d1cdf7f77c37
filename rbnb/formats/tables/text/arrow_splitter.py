"""The fast path for delimited text: pyarrow splits a chunk whose lines are all rows of one width.

Cells first come as text, from which each column infers its type. Once a column's decimal mark is
certain, pyarrow converts its numbers directly.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rbnb.formats.tables.text.layout import TextLayout
from rbnb.formats.tables.value_column import MISSING

# The columns whose numbers pyarrow may convert. It maps the index of each to its decimal mark, "."
# or ",", or to "" if its numbers are whole.
DecimalMarks = Mapping[int, str]
Columns = list[pa.Array] | None  # None for a chunk that must be read line by line

_THREADS = min(pa.cpu_count(), 3)
_MAX_FAILURES = 4  # after this many chunks in a row fail to convert, all are split as text
_NO_VALUE = sorted({spell(each) for each in MISSING for spell in (str, str.upper, str.title)})


@dataclass(frozen=True, slots=True)
class ArrowSplitter:
    """Splits chunks of text into columns with pyarrow's CSV reader, on several threads."""

    layout: TextLayout
    width: int  # cells in a row, with any empty ones at its end
    keeps_markers: bool  # leave `NA` as text, so that a row of those does not look blank

    def split_all(
        self, chunks: Iterable[str], marks: Callable[[], DecimalMarks]
    ) -> Iterator[tuple[str, Columns]]:
        """Yield each chunk with its columns, in order.

        Threads work ahead, so a chunk is split again if the result of `marks` has changed
        meanwhile.
        """
        ahead: deque[tuple[str, DecimalMarks, Future[Columns]]] = deque()
        failures = 0

        def take() -> tuple[str, Columns]:
            nonlocal failures
            text, asked, future = ahead.popleft()
            columns = future.result()
            if asked:
                failures = failures + 1 if columns is None else 0
                if columns is None or not asked.items() <= marks().items():
                    columns = self.split(text, {})
            return text, columns

        with ThreadPoolExecutor(_THREADS, "rbnb-table") as pool:
            for text in chunks:
                asked = marks() if failures < _MAX_FAILURES else {}
                ahead.append((text, asked, pool.submit(self.split, text, asked)))
                if len(ahead) > _THREADS + 1:
                    yield take()
            while ahead:
                yield take()

    def split(self, text: str, marks: DecimalMarks) -> Columns:
        """Return a chunk's columns, or None if it is irregular or its numbers do not convert."""
        layout, quoted = self.layout, '"' in text
        if quoted and (layout.padded or text.count('"') % 2):
            return None
        point = "," if "," in marks.values() else "."
        whole = pa.int64() if "" in marks.values() and _suits_int64(text, point) else pa.string()
        by_mark = {point: pa.float64(), "": whole}
        types = {str(at): by_mark.get(marks.get(at, "?"), pa.string()) for at in range(self.width)}
        data = _squeezed(text.encode()) if layout.separator == " " else text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=[*types]
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    decimal_point=point,
                    null_values=[""] if self.keeps_markers else _NO_VALUE,
                ),
            )
        except pa.ArrowInvalid:
            return None
        count, columns = len(table), [*map(_cells, table.columns)]
        named = len(layout.headings)
        if any(each.null_count < count for each in columns[named:]) or (
            quoted and count != data.count(b"\n" if text.endswith("\n") else b"\r")
        ):
            return None
        return columns[:named]


def _suits_int64(text: str, point: str) -> bool:
    """Whether a chunk has nothing like 0x1F, which pyarrow takes for a number, nor like -0.

    A whole number has no sign at zero, so the value would depend on its place in the file.
    """
    if "x" in text or "X" in text:
        return False
    return not ("-" in text and pc.match_substring_regex(text, f"-0+([^0-9{point}]|$)").as_py())


def _squeezed(data: bytes) -> bytes:
    """Rewrite aligned columns with one space between cells, and none at the ends of lines."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    after_cell = np.append(False, _in_cell(codes[:-1]))
    codes = codes[(codes != ord(" ")) | after_cell]
    before_cell = np.append(_in_cell(codes[1:]), False)
    return bytes(codes[(codes != ord(" ")) | before_cell].data)


def _in_cell(codes: np.ndarray) -> np.ndarray:
    return np.asarray((codes != ord(" ")) & (codes != ord("\n")) & (codes != ord("\r")))


def _cells(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, in which an empty cell is null."""
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if cells.type == pa.string() and not pc.min(lengths := pc.binary_length(cells)).as_py():
        filled = lengths.cast(pa.bool_()).buffers()[1]
        return pa.Array.from_buffers(cells.type, len(cells), [filled, *cells.buffers()[1:]])
    return cells
