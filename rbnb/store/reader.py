"""Reading rings and blocks from the archive, within one transaction."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import lmdb

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.model.limits import Limits
from rbnb.store import keys, record
from rbnb.store.cache import Cache
from rbnb.store.catalog import Catalog, Dropped, Extent
from rbnb.store.ring import Ring
from rbnb.store.stored import Outline, Stored, reaches


class ArchiveShelf:
    """The blocks of a ring that are on disk and not in its cache. A `Shelf`."""

    def __init__(self, transaction: lmdb.Transaction, ring: Ring) -> None:
        self._transaction = transaction
        self._ring = ring

    def blocks(self, frame: int) -> Iterator[Block]:
        cursor = self._transaction.cursor()
        _seek_before(cursor, keys.block(self._ring.number, frame + 1))
        for stored in self.stored(keys.last_number(cursor.key()), self._ring.cache.first):
            yield stored.block

    def pieces(self, name: str, time: int, frame: int) -> Iterator[Block]:
        place = self._ring.number, self._ring.catalog.numbers[name]
        start = keys.entry(*place, time, frame + 1)
        for key, value in scan(self._transaction, keys.entries(*place), start):
            if keys.last_number(key) > self._ring.cache.first:
                return
            yield self._piece(name, key, value)

    def piece_until(self, name: str, time: int) -> Block | None:
        place = self._ring.number, self._ring.catalog.numbers[name]
        prefix, cursor = keys.entries(*place), self._transaction.cursor()
        if _seek_before(cursor, keys.entry(*place, time + 1, 0)):
            key, value = cursor.item()
            if key[: len(prefix)] == prefix:
                return self._piece(name, key, value)
        return None

    def stored(self, first: int, end: int) -> Iterator[Stored]:
        while first < end:
            with self._checking(first):
                stored = record.unpack_stored(self._record(first))
            yield stored
            first = stored.end

    def outline(self, first: int) -> Outline:
        with self._checking(first):
            return record.unpack_outline(self._record(first))

    def _record(self, first: int) -> Buffer:
        return self._transaction.get(keys.block(self._ring.number, first)) or b""

    def _piece(self, name: str, key: Buffer, value: Buffer) -> Block:
        with _checking(
            f"the index of ring {self._ring.name!r} at frame {keys.last_number(key) - 1}"
        ):
            entry = record.Entry(value)
        with self._checking(entry.first):
            kind = self._ring.catalog.channels[name].type
            return entry.piece(self._record(entry.first), name, kind)

    @contextmanager
    def _checking(self, first: int) -> Iterator[None]:
        try:
            yield
        except record.ChecksumError:
            number = self._ring.number
            later = scan(self._transaction, keys.blocks(number), keys.block(number, first + 1))
            end = next((keys.last_number(key) for key, _ in later), self._ring.end)
            raise Damaged(
                f"ring {self._ring.name!r}: frames {first} to {end - 1} fail their checksum"
            ) from None


def load_rings(transaction: lmdb.Transaction) -> dict[str, Ring]:
    """Every archived ring. This reads only their tails, so it is quick at any size."""
    rings = {}
    for key, value in scan(transaction, keys.HEADS):
        number = int.from_bytes(key[1:], "big")
        with _checking(f"the description of ring number {number}"):
            ring = _load_ring(transaction, number, _json(value))
        rings[ring.name] = ring
    return rings


def scan(
    transaction: lmdb.Transaction, prefix: bytes, start: bytes | None = None
) -> Iterator[tuple[Buffer, Buffer]]:
    cursor = transaction.cursor()
    if cursor.set_range(start or prefix):
        for key, value in cursor:
            if key[: len(prefix)] != prefix:
                return
            yield key, value


def _load_ring(transaction: lmdb.Transaction, number: int, head: dict[str, Any]) -> Ring:
    limits = head.pop("limits")
    tail_first, writer = head.pop("tail"), bytes.fromhex(head.pop("writer"))
    limits = Limits(**limits | {"defaults": tuple(limits["defaults"])})
    ring = Ring(number=number, limits=limits, writer=writer, **head)

    channels = {}
    for _, value in scan(transaction, keys.channels(number)):
        fields = _json(value)
        name, shape = fields.pop("name"), fields.pop("shape")
        channels[name] = Channel(shape=None if shape is None else tuple(shape), **fields)
    saved = _json(transaction.get(keys.extents(number)) or b"")
    catalog = Catalog(
        channels,
        {name: place for place, name in enumerate(channels)},
        {name: Extent(*extent) for name, extent in saved["extents"].items()},
        {name: Dropped(*span) for name, span in saved["dropped"].items()},
    )
    tail = tuple(ArchiveShelf(transaction, ring).stored(tail_first, ring.end))
    for stored in tail:
        catalog = catalog.extended(reaches(stored.block.slice(saved["end"])))
    return replace(ring, catalog=catalog, cache=Cache(ring.end, (), tail))


def _seek_before(cursor: lmdb.Cursor, key: bytes) -> bool:
    return bool(cursor.prev() if cursor.set_range(key) else cursor.last())


def _json(value: Buffer) -> Any:
    return json.loads(record.without_checksum(value))


@contextmanager
def _checking(what: str) -> Iterator[None]:
    try:
        yield
    except record.ChecksumError:
        raise Damaged(f"{what} fails its checksum") from None
