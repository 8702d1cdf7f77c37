"""Copies what can still be read of a damaged spool."""

import sqlite3
from collections.abc import Iterator
from typing import Any

# More rows than lie under any page but the few at the top of SQLite's tree.
_MAX_MISSES = 100_000


def copy_readable(damaged: sqlite3.Connection, fresh: sqlite3.Connection) -> None:
    """A batch whose samples are unreadable gets zeros, so that its checksum counts it as lost."""
    with fresh:
        fresh.execute("BEGIN")
        for _, *note in _readable(damaged, "notes", "session, topic, json"):
            fresh.execute("REPLACE INTO notes VALUES (?, ?, ?)", note)
        for *head, length in _readable(
            damaged, "batches", "session, first, end, crc, length(data)"
        ):
            try:
                query = "SELECT data FROM batches WHERE id = ?"
                (data,) = damaged.execute(query, head[:1]).fetchone()
            except sqlite3.DatabaseError:
                data = bytes(length)
            fresh.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)", [*head, data])


def _readable(database: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """Each row with its id first. Rows are sought one by one, to get past a bad page."""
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
