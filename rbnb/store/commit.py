"""One synced transaction, which holds the changes of any number of rings."""

import json
from collections.abc import Iterator
from dataclasses import asdict

import lmdb

from rbnb.store import keys, record
from rbnb.store.archive import Archive
from rbnb.store.reader import ArchiveShelf, scan
from rbnb.store.ring import Ring
from rbnb.store.stored import Outline, Stored


class Commit:
    """A `Disk`. It opens its transaction on first use, so rings in memory never wait for a sync."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._open: lmdb.Transaction | None = None
        self._erased: set[str] = set()
        self.writes = 0

    def put_block(self, ring: Ring, stored: Stored, *, sealed: bool) -> None:
        """Only sealed blocks are indexed: the tail is always read from memory."""
        packed = record.Packed(stored)
        self._put(keys.block(ring.number, stored.first), packed.record())
        if sealed:
            for name, last_time, entry in packed.entries():
                number = ring.catalog.numbers[name]
                self._put(keys.entry(ring.number, number, last_time, stored.end), entry)

    def delete_block(self, ring: Ring, first: int) -> None:
        self._delete(keys.block(ring.number, first))

    def delete_index(self, ring: Ring, outline: Outline) -> None:
        for track in outline.tracks:
            for name in track.names:
                number = ring.catalog.numbers[name]
                self._delete(keys.entry(ring.number, number, track.last_time, outline.end))

    def outline(self, ring: Ring, first: int) -> Outline:
        return ArchiveShelf(self._transaction, ring).outline(first)

    def stored_from(self, ring: Ring, first: int) -> Iterator[Stored]:
        return ArchiveShelf(self._transaction, ring).stored(first, ring.end)

    def erase(self, ring: Ring) -> None:
        self._erased.add(ring.name)
        for prefix in keys.prefixes(ring.number):
            for key in [bytes(key) for key, _ in scan(self._transaction, prefix)]:
                self._delete(key)

    def save(self, ring: Ring, saved: Ring | None) -> None:
        """Write what describes a ring, as far as it differs from the `saved` one."""
        if ring.name in self._erased:
            saved = None
        catalog = ring.catalog
        known = saved.catalog.channels if saved else {}
        if catalog.channels is not known:
            for number, (name, channel) in enumerate(catalog.channels.items()):
                if channel is not known.get(name):
                    fields = {"name": name, **asdict(channel)}
                    self._put_json(keys.channel(ring.number, number), fields)
        # While only the tail grows, loading can count it in again.
        if (
            saved is None
            or (ring.floor, ring.tail_first) != (saved.floor, saved.tail_first)
            or len(catalog.extents) < len(saved.catalog.extents)
        ):
            extents = {"end": ring.end, "extents": catalog.extents, "dropped": catalog.dropped}
            self._put_json(keys.extents(ring.number), extents)
        limits = ring.limits
        head = {
            "name": ring.name,
            "id": ring.id,
            "limits": {name: getattr(limits, name) for name in limits.__slots__},
            "floor": ring.floor,
            "first": ring.first,
            "tail": ring.tail_first,
            "end": ring.end,
            "sample_bytes": ring.sample_bytes,
            "arrival": ring.arrival,
            "writer": ring.writer.hex(),
        }
        self._put_json(keys.head(ring.number), head)

    def finish(self) -> None:
        """Commit, and return when the disk has it."""
        if self._open is not None:
            transaction, self._open = self._open, None
            transaction.commit()

    def abort(self) -> None:
        if self._open is not None:
            self._open.abort()
            self._open = None

    @property
    def _transaction(self) -> lmdb.Transaction:
        if self._open is None:
            self._open = self._archive.begin(write=True)
        return self._open

    def _put(self, key: bytes, value: bytes) -> None:
        self.writes += 1
        self._transaction.put(key, value)

    def _put_json(self, key: bytes, value: object) -> None:
        self._put(key, record.with_checksum(json.dumps(value, separators=(",", ":")).encode()))

    def _delete(self, key: bytes) -> None:
        self.writes += 1
        self._transaction.delete(key)
