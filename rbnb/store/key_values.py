"""Sorted keys with their values: where a ring's summaries and late layers are stored.

An archived ring has them in LMDB, and any other in a `MemoryKeyValues`.
"""

from bisect import bisect_left
from typing import Protocol

from rbnb.model.column import Buffer


class KeyValues(Protocol):
    def key_from(self, key: bytes) -> bytes:
        """Return the first key at or after this one, or b"" if there is none."""

    def key_before(self, key: bytes) -> bytes:
        """Return the last key before this one, or b"" if there is none."""

    def get(self, key: bytes) -> Buffer:
        """Return the value, or b"" if there is none."""


class WritableKeyValues(KeyValues, Protocol):
    def put(self, key: bytes, value: bytes) -> None: ...

    def delete(self, key: bytes) -> None:
        """Delete a key, if it exists."""

    def delete_prefixes(self, prefixes: list[bytes]) -> None:
        """Delete every key that starts with one of these."""


class MemoryKeyValues:
    """Holds the records of a ring with no archive. Copy it to change it, since readers share it."""

    def __init__(self, original: "MemoryKeyValues | None" = None) -> None:
        self._keys: list[bytes] = original._keys.copy() if original else []
        self._values: dict[bytes, bytes] = original._values.copy() if original else {}
        self.nbytes: int = original.nbytes if original else 0

    def key_from(self, key: bytes) -> bytes:
        place = bisect_left(self._keys, key)
        return self._keys[place] if place < len(self._keys) else b""

    def key_before(self, key: bytes) -> bytes:
        place = bisect_left(self._keys, key)
        return self._keys[place - 1] if place else b""

    def get(self, key: bytes) -> Buffer:
        return self._values.get(key, b"")

    def put(self, key: bytes, value: bytes) -> None:
        self.delete(key)
        self._keys.insert(bisect_left(self._keys, key), key)
        self._values[key] = value
        self.nbytes += len(value)

    def delete(self, key: bytes) -> None:
        if key in self._values:
            del self._keys[bisect_left(self._keys, key)]
            self.nbytes -= len(self._values.pop(key))

    def delete_prefixes(self, prefixes: list[bytes]) -> None:
        for prefix in prefixes:
            while (key := self.key_from(prefix)).startswith(prefix):
                self.delete(key)
