"""The spool's file: a SQLite database of a source's unacknowledged batches.

If the file is damaged, the rows that can still be read are copied to a new one.
docs/internals/format.md describes the format.
"""

import json
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from zlib_ng.zlib_ng import crc32

from rbnb.client.source.queue.outbox import BATCH_OVERHEAD, Batch
from rbnb.client.source.queue.sessions import Timescale, WriteSession
from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged, InvalidArgument, SourceBusy, StorageFull
from rbnb.system.atomic_files import move_into_place
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block, encode_block
from rbnb.wire.zero_copy import parse

F = TypeVar("F", bound=Callable[..., Any])

FILE_NAME = "spool.sqlite"
VERSION = 2
# Salvaging gives up after this many unreadable rows in a row. That is more rows than one damaged
# page can hide, unless it is near the root of SQLite's tree.
_MAX_MISSES = 100_000
_FIELDS = "dtype", "shape", "unit", "description", "mime", "attributes"  # of a `Channel`

_TABLES = f"""
BEGIN;
CREATE TABLE batches (
    id INTEGER PRIMARY KEY, session TEXT, first INTEGER, end INTEGER, crc INTEGER, data BLOB);
CREATE TABLE notes (session TEXT, topic TEXT, json TEXT, PRIMARY KEY (session, topic));
PRAGMA user_version = {VERSION};
COMMIT;
"""


class SpoolRow(NamedTuple):
    """One batch as it is stored, in the table `batches`."""

    id: int
    session: str
    first: int
    end: int
    crc: int
    data: bytes


class Backlog(NamedTuple):
    """The totals of the frames that the spool has of one earlier session."""

    session: WriteSession
    batches: int
    frames: int
    size: int
    last_id: int


def _salvaging(method: F) -> F:
    """Decorate a method so that, if the file is damaged, it runs again on a salvaged copy."""

    @wraps(method)
    def run(spool: "Spool", *arguments: Any) -> Any:
        with spool._explained():
            try:
                return method(spool, *arguments)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
            spool._salvage()
            return method(spool, *arguments)

    return cast(F, run)


class Spool:
    """Reads and writes the database, whose lock keeps other sources out.

    One thread at a time may use it. Each change is synced to disk before its method returns.
    """

    def __init__(
        self, folder: Path, source: str, backfill: bool, on_damage: Callable[[str], object]
    ) -> None:
        self.folder = folder
        self._source = source
        self._backfill = backfill
        self._on_damage = on_damage
        with self._explained():
            folder.mkdir(parents=True, exist_ok=True)
            self._database = _connect(folder / FILE_NAME)

    def close(self) -> None:
        self._database.close()

    @_salvaging
    def backlogs(self) -> list[Backlog]:
        """Return the backlog of each session, oldest first.

        The rows are summed here, since SQLite's GROUP BY would copy all the samples.
        """
        totals: dict[str, tuple[int, int, int, int]] = {}
        query = "SELECT id, session, end - first, length(data) FROM batches ORDER BY id"
        for last_id, name, count, length in self._database.execute(query):
            batches, frames, size, _ = totals.get(name, (0, 0, 0, 0))
            totals[name] = batches + 1, frames + count, size + length + BATCH_OVERHEAD, last_id
        return [Backlog(self._read_session(name), *rest) for name, rest in totals.items()]

    @_salvaging
    def read(self, after: int, most: int, nbytes: int) -> list[SpoolRow]:
        """Return up to `most` rows after the id `after`, stopping once they reach `nbytes`."""
        rows, query = [], "SELECT * FROM batches WHERE id > ? ORDER BY id LIMIT ?"
        with closing(self._database.execute(query, (after, most))) as cursor:
            for fields in cursor:
                rows.append(row := SpoolRow(*fields))
                if (nbytes := nbytes - len(row.data) - BATCH_OVERHEAD) <= 0:
                    break
        return rows

    @_salvaging
    def write(
        self,
        rows: Sequence[SpoolRow],
        obsolete: Sequence[int],
        notes: Mapping[tuple[str, str], Any],
    ) -> None:
        """Write rows and notes, and delete the `obsolete` ids, in one transaction.

        A row replaces any that has the same id.
        """
        database = self._database
        with database:
            database.execute("BEGIN")
            database.executemany("DELETE FROM batches WHERE id = ?", zip(obsolete))
            database.executemany("REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?)", rows)
            texts = [(*key, _to_json(note)) for key, note in notes.items()]
            database.executemany("REPLACE INTO notes VALUES (?, ?, ?)", texts)

    @_salvaging
    def shrink(self) -> None:
        """Give the file's free space back to the disk. Call this only when it holds no batch."""
        self._database.executescript("DELETE FROM notes; PRAGMA incremental_vacuum;")

    def notes_on(self, session: WriteSession) -> dict[tuple[str, str], Any]:
        """Return the notes that a later source needs to finish a session, by session id and topic.

        The notes are split into topics so that only the topics that have changed need be written.
        """
        return {
            (session.id, "clock"): {"shift": session.shift, **asdict(session.timescale)},
            (session.id, "first_stamps"): dict(session.first_stamps),
            (session.id, "channels"): dict(session.registered),
            (session.id, "limits"): session.limits.hex(),
            (session.id, "source"): self._source,
            (session.id, "backfill"): self._backfill,
        }

    def _read_session(self, name: str) -> WriteSession:
        """Rebuild a session from its notes, and check that it belongs to this source."""
        found = self._database.execute("SELECT topic, json FROM notes WHERE session = ?", [name])
        try:
            notes = {topic: json.loads(text) for topic, text in found}
            shift = notes["clock"].pop("shift")
            channels = _to_channels(notes["channels"])
            scale, stamps = Timescale(**notes["clock"]), notes["first_stamps"]
            session = WriteSession(scale, name, channels, stamps, shift)
            session.limits, source = bytes.fromhex(notes["limits"]), notes["source"]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise sqlite3.DatabaseError("the notes on a session are unreadable") from None
        if source != self._source:
            raise InvalidArgument(
                f"the spool {self.folder} has frames of source {source!r}:"
                f" give {self._source!r} a folder of its own"
            )
        if notes.get("backfill", False) != self._backfill:
            whose = "the live writer" if self._backfill else "a backfill"
            raise InvalidArgument(
                f"the spool {self.folder} has frames of {whose}: give this source another folder"
            )
        return session

    def _salvage(self) -> None:
        """Replace the damaged file by a copy of its readable rows, and keep the old file too."""
        path, fresh = self.folder / FILE_NAME, self.folder / "salvaged.sqlite"
        kept = self.folder / f"damaged-{secrets.token_hex(4)}.sqlite"
        fresh.unlink(missing_ok=True)
        with closing(_connect(fresh)) as copy:
            _copy_readable(self._database, copy)
        fresh.with_name(f"{fresh.name}-journal").unlink(missing_ok=True)
        self._database.close()
        try:
            path.rename(kept)
            move_into_place(fresh, path)
        finally:
            self._database = _connect(path)
        self._on_damage(
            f"the spool {self.folder} is damaged, so some of its frames may be lost;"
            f" it goes on with those that can be read, and the old file is now {kept.name}"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Translate the errors of SQLite and of the system into rbnb's."""
        unusable = f"cannot use {self.folder} as a spool"
        try:
            yield
        except OSError as error:
            raise InvalidArgument(f"{unusable}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise SourceBusy(
                    f"the spool {self.folder} is in use by another source, perhaps in another"
                    " process: each needs a folder of its own"
                ) from None
            kind = StorageFull if error.sqlite_errorcode == sqlite3.SQLITE_FULL else InvalidArgument
            raise kind(f"{unusable}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise Damaged(
                f"the spool {self.folder} is damaged: {error}; move it away to start a new one"
            ) from None


def _connect(path: Path) -> sqlite3.Connection:
    """Open and lock a spool file, and create its tables if it is new."""
    database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        # The exclusive lock is held until the file is closed or the process ends, even by a kill.
        # Small pages waste little room on small batches. A rollback journal, unlike a WAL, does not
        # write a large batch twice.
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = 1024;"
            "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = OFF; BEGIN EXCLUSIVE; ROLLBACK;"
        )
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not version and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; VACUUM; {_TABLES}")
        elif version == 1:  # its rows and notes mean the same in version 2, which only adds fields
            database.execute(f"PRAGMA user_version = {VERSION}")
        elif version != VERSION:
            raise Damaged(f"{path} is not a spool that this release can read")
    except BaseException:
        database.close()
        raise
    return database


def to_row(batch: Batch) -> SpoolRow:
    """Encode a batch as a row, whose data is a line of JSON and then any serialised block."""
    if batch.changes:
        data = _to_json({"changes": dict(batch.changes)}).encode() + b"\n"
    else:
        flags = {"allow_future": batch.allow_future, "late": batch.late}
        line = json.dumps(flags | {"provisional": sorted(batch.provisional)})
        data = b"".join([line.encode(), b"\n", *encode_block(batch.block())])
    return SpoolRow(batch.id, batch.session.id, batch.first, batch.end, _crc(batch, data), data)


def to_batch(row: SpoolRow, session: WriteSession) -> tuple[Batch, bool]:
    """Return the batch in a row, and whether the row's checksum is right.

    If the checksum is wrong, the batch has no samples and no changes.
    """
    size = len(row.data) + BATCH_OVERHEAD
    batch = Batch(row.id, session, row.first, row.end, size, Block(0, 0, ()), spooled=True)
    if row.crc != _crc(batch, row.data):
        return batch, False
    text, _, message = row.data.partition(b"\n")
    if "changes" in (flags := json.loads(text)):
        batch.changes = tuple(_to_channels(flags["changes"]).items())
        return batch, True
    block, sample_bytes = parse(pb.Block, message)
    batch.content, batch.late = decode_block(block, 0, sample_bytes), flags.get("late", "refuse")
    batch.allow_future, batch.provisional = (flags["allow_future"], frozenset(flags["provisional"]))
    return batch, True


def _to_json(value: Any) -> str:
    """Return JSON for a value that may hold channels."""
    return json.dumps(value, default=lambda each: {key: getattr(each, key) for key in _FIELDS})


def _to_channels(described: Mapping[str, Any]) -> dict[str, Channel]:
    channels = {}
    for name, fields in described.items():
        shape = None if fields["shape"] is None else tuple(fields["shape"])
        channels[name] = Channel(**fields | {"shape": shape})
    return channels


def _crc(batch: Batch, data: bytes) -> int:
    return crc32(data, crc32(f"{batch.first} {batch.end}".encode()))


def _copy_readable(damaged: sqlite3.Connection, fresh: sqlite3.Connection) -> None:
    """Copy the notes and the batches that can still be read to a fresh database.

    A batch whose samples are unreadable gets zeros, so that it fails its checksum and is reported
    as lost.
    """
    with fresh:
        fresh.execute("BEGIN")
        for _, *note in _readable(damaged, "notes", "session, topic, json"):
            fresh.execute("REPLACE INTO notes VALUES (?, ?, ?)", note)
        columns = "session, first, end, crc, length(data)"
        for *fields, length in _readable(damaged, "batches", columns):
            try:
                query = "SELECT data FROM batches WHERE id = ?"
                (data,) = damaged.execute(query, fields[:1]).fetchone()
            except sqlite3.DatabaseError:
                data = bytes(length)
            fresh.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)", [*fields, data])


def _readable(database: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """Yield each readable row of a table, with its id first.

    Each row is looked up by itself, to get past a bad page.
    """
    query, after, misses = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? LIMIT 1", 0, 0
    while misses < _MAX_MISSES:
        try:
            row = database.execute(query, [after]).fetchone()
        except sqlite3.DatabaseError:
            after, misses = after + 1, misses + 1
            continue
        if row is None:
            return
        after, misses = max(row[0], after + 1), 0
        yield row
