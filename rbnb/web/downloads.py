"""Encodes a window or its overview as JSON, CSV, npy or WAV, a bounded part at a time."""

import math
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import partial

from rbnb.formats.arrays.npy import NpyRecords, check_records, npy_header
from rbnb.formats.metadata import check_one_unit, with_one_version
from rbnb.formats.sound.wav_writer import WavStream, apply_divisors
from rbnb.formats.table_writers.csv_writer import csv_header, csv_rows
from rbnb.formats.table_writers.json_writer import json_rows
from rbnb.formats.table_writers.overview_table import OverviewTable
from rbnb.model.errors import InvalidArgument
from rbnb.model.overview import parts_of
from rbnb.store import INSTANT_BYTES
from rbnb.web.arguments import ReadArguments
from rbnb.web.errors import TooLarge
from rbnb.web.responses import ResponseParts
from rbnb.web.two_pass_reader import Chunk, TwoPassReader, changed_meanwhile
from rbnb.web.web_client import WebClient
from rbnb.wire import rbnb_pb2 as pb

MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "npy": "application/octet-stream",
    "wav": "audio/wav",
}
CELLS_AT_ONCE = 8_000  # table cells to encode in one go: a few milliseconds of work
MAX_ROW_NUMBERS = 350_000  # see `check_width`
_LIGHT_CELLS = 200  # up to this many are encoded on the event loop


def download(client: WebClient, request: pb.WindowRequest, given: ReadArguments) -> ResponseParts:
    """Return the headers and the body of the answer, in the format that was asked for."""
    if given.points is not None:
        if given.format == "wav":
            raise InvalidArgument("points gives an overview, which format=wav cannot hold")
        overview = pb.OverviewRequest(window=request, points=given.points)
        return _overview(client, overview, given.format)
    if given.format == "wav":
        return _wav(TwoPassReader(client, request), close_gaps=given.gaps == "close")
    if given.format == "npy":
        return _npy(TwoPassReader(client, request))
    return _table(client, client.chunks(request), given.format)


async def texts_of(client: WebClient, texts: Iterator[str], chunk: Chunk) -> AsyncGenerator[str]:
    """Yield from `texts`, which encodes `chunk` lazily. A large chunk is encoded in a thread."""
    has_objects = any(each.values.dtype.kind == "O" for each in chunk.values())
    light = not has_objects and sum(each.values.size for each in chunk.values()) <= _LIGHT_CELLS
    while text := await client.work(partial(next, texts, ""), light=light):
        yield text


def check_width(chunk: Chunk) -> None:
    """Refuse rows that are too wide for text.

    A row is built in one piece, which takes some hundred bytes of memory for each of its numbers.
    """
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


async def _table(client: WebClient, chunks: AsyncGenerator[Chunk], kind: str) -> ResponseParts:
    """Encode chunks as JSON or CSV."""
    rows: Callable[[Chunk, int], Iterator[str]] = json_rows if kind == "json" else csv_rows
    async with aclosing(chunks):
        chunk: Chunk | None = await anext(chunks)
        assert chunk is not None
        check_width(with_one_version(chunk))
        yield _headers(kind, _is_truncated(chunk))
        head = "[" if kind == "json" else await client.work(partial(csv_header, chunk))
        yield head.encode()
        between = ""
        while chunk is not None:
            async for text in texts_of(client, rows(chunk, CELLS_AT_ONCE), chunk):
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


async def _npy(window: TwoPassReader) -> ResponseParts:
    """Encode a window as npy. A first pass counts the records, for the header."""
    first = await window.survey(_check_npy)
    records = NpyRecords(first)
    header, trailer = npy_header(records.dtype, window.count), records.trailer()
    length = len(header) + window.count * records.dtype.itemsize + len(trailer)
    async with window.again() as chunks:
        yield _headers("npy", _is_truncated(first), length)
        yield header
        async for chunk in chunks:
            yield records.encoded(chunk)
    yield trailer


async def _wav(window: TwoPassReader, close_gaps: bool) -> ResponseParts:
    """Encode a window as WAV. A first pass finds its length and its gaps."""
    whole, audio = WavStream(), WavStream()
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
            if (values := audio.take(apply_divisors(chunk))) is not None:
                if audio.gaps > whole.gaps and not close_gaps:
                    raise changed_meanwhile()
                yield audio.fmt.packed(values)
    yield padding


async def _overview(client: WebClient, request: pb.OverviewRequest, kind: str) -> ResponseParts:
    """Encode an overview as a table, in JSON, CSV or npy."""
    overviews = await client.overviews(request)
    for each in overviews:
        check_one_unit(each.name, parts_of(each)[0])
    table = await client.work(partial(OverviewTable, overviews))

    async def chunks() -> AsyncGenerator[Chunk]:
        for chunk in table.chunks(CELLS_AT_ONCE):
            yield chunk

    with client.quota.holding(table.nbytes):
        if kind == "npy":
            yield _headers(kind, table.truncated)
            yield npy_header(table.dtype, table.rows)
            for chunk in table.chunks(CELLS_AT_ONCE):
                yield table.records(chunk).tobytes()
        else:
            async with aclosing(_table(client, chunks(), kind)) as parts:
                async for part in parts:
                    yield part
