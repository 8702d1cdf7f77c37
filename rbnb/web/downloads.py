"""A window or its overview as JSON, CSV, npy or WAV, a bounded part at a time."""

import math
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import partial

from rbnb.formats.arrays.npy import Records, check_records, npy_header
from rbnb.formats.sound.wav import Audio, divided
from rbnb.formats.tables.export.csv_writer import csv_header, csv_rows
from rbnb.formats.tables.export.json_writer import json_rows
from rbnb.formats.tables.export.overview_table import OverviewTable
from rbnb.model.errors import InvalidArgument
from rbnb.store.query.request import INSTANT_BYTES
from rbnb.web.errors import TooLarge
from rbnb.web.rereading import Chunk, Rereader
from rbnb.web.routes.arguments import Reading
from rbnb.web.streaming import Parts
from rbnb.web.visitors import Visitor
from rbnb.wire import rbnb_pb2 as pb

MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "npy": "application/octet-stream",
    "wav": "audio/wav",
}
CELLS_AT_ONCE = 8_000  # a few milliseconds of work
MAX_ROW_NUMBERS = 350_000
_LIGHT_CELLS = 200


def download(visitor: Visitor, request: pb.WindowRequest, given: Reading) -> Parts:
    if given.points is not None:
        if given.format == "wav":
            raise InvalidArgument("points gives an overview, which format=wav cannot hold")
        overview = pb.OverviewRequest(window=request, points=given.points)
        return _overview(visitor, overview, given.format)
    if given.format == "wav":
        return _wav(Rereader(visitor, request), close_gaps=given.gaps == "close")
    if given.format == "npy":
        return _npy(Rereader(visitor, request))
    return _table(visitor, visitor.chunks(request), given.format)


async def texts_of(visitor: Visitor, texts: Iterator[str], chunk: Chunk) -> AsyncGenerator[str]:
    """`texts` are made from this chunk."""
    light = sum(each.values.size for each in chunk.values()) <= _LIGHT_CELLS and all(
        each.values.dtype.kind != "O" for each in chunk.values()
    )
    while text := await visitor.work(partial(next, texts, ""), light=light):
        yield text


def check_width(chunk: Chunk) -> None:
    """A row is made in one piece, and takes some hundred bytes for each number meanwhile."""
    widths = {name: math.prod(each.values.shape[1:]) for name, each in chunk.items()}
    if sum(widths.values()) > MAX_ROW_NUMBERS:
        widest = max(widths, key=widths.__getitem__)
        raise TooLarge(
            f"a row of text can have {MAX_ROW_NUMBERS:,} numbers, and {widest!r} alone has"
            f" {widths[widest]:,}: ask for fewer channels, or for format=npy"
        )


def _headers(kind: str, truncated: bool, length: int | None = None) -> dict[str, str]:
    headers = {"Content-Type": MEDIA_TYPES[kind], "Rbnb-Truncated": str(truncated).lower()}
    return headers if length is None else {**headers, "Content-Length": str(length)}


def _is_truncated(chunk: Chunk) -> bool:
    return any(series.truncated for series in chunk.values())


async def _table(visitor: Visitor, chunks: AsyncGenerator[Chunk], kind: str) -> Parts:
    rows: Callable[[Chunk, int], Iterator[str]] = json_rows if kind == "json" else csv_rows
    async with aclosing(chunks):
        chunk: Chunk | None = await anext(chunks)
        assert chunk is not None
        check_width(chunk)
        yield _headers(kind, _is_truncated(chunk))
        head = "[" if kind == "json" else await visitor.work(partial(csv_header, chunk))
        yield head.encode()
        between = ""
        while chunk is not None:
            async for text in texts_of(visitor, rows(chunk, CELLS_AT_ONCE), chunk):
                yield (between + text).encode()
                between = ",\n" * (kind == "json")
            chunk = await anext(chunks, None)
    yield b"]\n" * (kind == "json")


def _check_npy(chunk: Chunk) -> None:
    row = sum(math.prod(each.values.shape[1:]) * each.values.itemsize for each in chunk.values())
    if len(chunk) > 1 and row > INSTANT_BYTES:
        raise TooLarge(
            f"a record of several channels can have {INSTANT_BYTES >> 20} MiB:"
            " ask for fewer channels"
        )
    check_records(chunk)


async def _npy(window: Rereader) -> Parts:
    first = await window.survey(_check_npy)
    records = Records(first)
    header, trailer = npy_header(records.dtype, window.count), records.trailer()
    length = len(header) + window.count * records.dtype.itemsize + len(trailer)
    async with window.again() as chunks:
        yield _headers("npy", _is_truncated(first), length)
        yield header
        async for chunk in chunks:
            yield records.encoded(chunk)
    yield trailer


async def _wav(window: Rereader, close_gaps: bool) -> Parts:
    whole, audio = Audio(), Audio()
    first = await window.survey(whole.take)
    if whole.gaps and not close_gaps:
        raise InvalidArgument(
            f"WAV cannot show gaps, and the window has {whole.gaps:,}, the first ending at"
            f" {whole.first_gap}: choose another format, or add gaps=close"
        )
    header, padding = whole.header(), bytes(whole.nbytes % 2)
    async with window.again() as chunks:
        yield _headers("wav", _is_truncated(first), len(header) + whole.nbytes + len(padding))
        yield header
        async for chunk in chunks:
            if (values := audio.take(divided(chunk))) is not None:
                yield audio.encoded(values)
    yield padding


async def _overview(visitor: Visitor, request: pb.OverviewRequest, kind: str) -> Parts:
    overviews = await visitor.overviews(request)
    table = await visitor.work(partial(OverviewTable, overviews))

    async def chunks() -> AsyncGenerator[Chunk]:
        for chunk in table.chunks(CELLS_AT_ONCE):
            yield chunk

    with visitor.pace.holding(table.nbytes):
        if kind == "npy":
            yield _headers(kind, table.truncated)
            yield npy_header(table.dtype, table.rows)
            for chunk in table.chunks(CELLS_AT_ONCE):
                yield table.records(chunk).tobytes()
        else:
            async with aclosing(_table(visitor, chunks(), kind)) as parts:
                async for part in parts:
                    yield part
