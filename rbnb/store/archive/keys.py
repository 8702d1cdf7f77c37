"""The keys of the archive's one LMDB database. Numbers are big-endian, so keys sort by them."""

import struct

from rbnb.model.times import MAX_TIME, MIN_TIME

VERSION = b"version"
CLOCK = b"K"
RESTORED = b"restored"
HEADS, EXTENTS = b"H", b"E"
# These belong to no ring.
JOBS, LAST_JOB, OUTPUTS, TRIGGERS = b"J", b"N", b"O", b"T"

_RING = struct.Struct(">cI")
_CHANNEL = struct.Struct(">cII")
_BLOCK = struct.Struct(">cIQ")
_PART = struct.Struct(">cIQI")
_ENTRY = struct.Struct(">cIIQQ")
_SUMMARY = struct.Struct(">cIQBQ")
_JOB = struct.Struct(">cQ")
_OUTPUT = struct.Struct(">cQII")

TIERS = 256

ENTRY_BYTES = _ENTRY.size


def head(ring: int) -> bytes:
    return _RING.pack(HEADS, ring)


def extents(ring: int) -> bytes:
    return _RING.pack(EXTENTS, ring)


def channel(ring: int, number: int) -> bytes:
    return _CHANNEL.pack(b"C", ring, number)


def blocks(ring: int) -> bytes:
    return _RING.pack(b"B", ring)


def block(ring: int, first: int) -> bytes:
    return _BLOCK.pack(b"B", ring, first)


def part(ring: int, first: int, number: int) -> bytes:
    """The key of part 0 starts those of the others."""
    return _PART.pack(b"B", ring, first, number) if number else block(ring, first)


def entries(ring: int, number: int) -> bytes:
    return _CHANNEL.pack(b"I", ring, number)


def entry(ring: int, number: int, last_time: int, end: int) -> bytes:
    """Both the time and the frame only grow in a channel, so one seek serves either."""
    biased = min(max(last_time, MIN_TIME - 1), MAX_TIME + 1) + 2**63
    return _ENTRY.pack(b"I", ring, number, biased, end)


def entry_end(key: bytes | memoryview) -> tuple[int, int]:
    """The last time and the end frame that an entry's key holds."""
    *_, biased, end = _ENTRY.unpack(key)
    return biased - 2**63, end


def summaries(ring: int) -> bytes:
    return _RING.pack(b"S", ring)


def summary(ring: int, first: int, tier: int, end: int) -> bytes:
    return _SUMMARY.pack(b"S", ring, first, TIERS - 1 - tier, end)


def summary_place(ring: int, key: bytes) -> tuple[int, int, int] | None:
    """The first frame, the tier and the end, if this is the key of one of the ring's summaries."""
    if len(key) != _SUMMARY.size or not key.startswith(summaries(ring)):
        return None
    *_, first, depth, end = _SUMMARY.unpack(key)
    return first, TIERS - 1 - depth, end


def frame_prefixes(ring: int) -> list[bytes]:
    """Of its blocks, their index and their summaries."""
    return [_RING.pack(kind, ring) for kind in (b"B", b"I", b"S")]


def prefixes(ring: int) -> list[bytes]:
    """Every key of a ring starts with one of these."""
    return [*frame_prefixes(ring), *(_RING.pack(kind, ring) for kind in (HEADS, EXTENTS, b"C"))]


def first_frame(key: bytes | memoryview) -> int:
    """Of the block that has a part with this key."""
    return int.from_bytes(key[_RING.size : _BLOCK.size], "big")


def job(job_id: int) -> bytes:
    return _JOB.pack(JOBS, job_id)


def job_id(key: bytes | memoryview) -> int:
    """Of the key of a job, or of its output."""
    return int.from_bytes(key[1 : _JOB.size], "big")


def outputs(job_id: int, attempt: int | None = None) -> bytes:
    return _JOB.pack(OUTPUTS, job_id) + (b"" if attempt is None else attempt.to_bytes(4, "big"))


def output(job_id: int, attempt: int, number: int) -> bytes:
    return _OUTPUT.pack(OUTPUTS, job_id, attempt, number)


def output_place(key: bytes) -> tuple[int, int]:
    """The attempt and the number."""
    return _OUTPUT.unpack(key)[2:]


def trigger(name: str, source: str | None = None) -> bytes:
    """With no source, the start of all the trigger's keys. No key starts another."""
    return TRIGGERS + (f"{name}\0" if source is None else f"{name}\0{source}\0").encode()


def trigger_source(key: bytes) -> str:
    return key.split(b"\0")[1].decode()
