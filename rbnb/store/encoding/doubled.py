"""The encoding of small records: the payload and its checksum, stored twice.

Losing such a record could cost a whole ring, and the second half takes little room. The checksum
covers the key too, so one record cannot be mistaken for another.
"""

import json
import zlib
from typing import Any

from rbnb.model.column import Buffer
from rbnb.store.damage import ChecksumError

_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def doubled(key: bytes, payload: bytes) -> bytes:
    return (_checksum(key, payload) + payload) * 2


def doubled_json(key: bytes, value: object) -> bytes:
    return doubled(key, to_json(value))


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def payload_of(key: Buffer, value: Buffer) -> bytes:
    """Return the payload from an intact half, or raise `ChecksumError` if both are damaged."""
    half = len(value) // 2
    for copy in (value[:half], value[half:]):
        if copy[:4] == _checksum(key, copy[4:]):
            return bytes(copy[4:])
    raise ChecksumError


def json_of(key: Buffer, value: Buffer) -> Any:
    return json.loads(payload_of(key, value))


def agree(value: Buffer) -> bool:
    """Return whether the two halves are the same."""
    half = len(value) // 2
    return bytes(value[:half]) == bytes(value[half:])


def _checksum(key: Buffer, payload: Buffer) -> bytes:
    return zlib.crc32(payload, zlib.crc32(key)).to_bytes(4, "little")
