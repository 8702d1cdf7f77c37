"""Builds WAV and FLAC files byte by byte, so that tests do not depend on rbnb's own writers."""

import hashlib
import struct
from pathlib import Path

import numpy as np

TYPES = {
    "u8": ("uint8", 8),
    "s16": ("int16", 16),
    "s24": ("int32", 24),
    "s32": ("int32", 32),
    "float": ("float32", 32),
    "double": ("float64", 64),
}


def noise(kind, *shape):
    """Return random samples that span the type's whole range, including both extremes."""
    dtype, bits = TYPES[kind]
    random = np.random.default_rng(1)
    if dtype.startswith("float"):
        return random.normal(0, 2, shape).astype(dtype)
    low, high = (0, 255) if kind == "u8" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    samples = random.integers(low, high, shape, dtype)
    samples[0], samples[-1] = low, high
    return samples


def chunks_for(samples, kind, rate=8000):
    bits, channels = TYPES[kind][1], samples[0].size
    width = bits // 8
    data = samples.view(np.uint8).reshape(samples.size, -1)[:, :width].tobytes()
    tag = 3 if samples.dtype.kind == "f" else 1
    form = struct.pack(
        "<HHIIHH", tag, channels, rate, rate * channels * width, channels * width, bits
    )
    return {b"fmt ": form, b"data": data}


def riff(chunks):
    body = b"WAVE" + b"".join(
        name + struct.pack("<I", len(data)) + data + b"\0" * (len(data) % 2)
        for name, data in chunks.items()
    )
    return b"RIFF" + struct.pack("<I", len(body)) + body


def write_wav(path, samples, kind, rate=8000):
    Path(path).write_bytes(riff(chunks_for(samples, kind, rate)))


def chunks_in(path):
    rest, chunks = Path(path).read_bytes()[12:], {}
    while rest:
        name, size = struct.unpack_from("<4sI", rest)
        chunks[name], rest = rest[8 : 8 + size], rest[8 + size + size % 2 :]
    return {b"fmt ": chunks[b"fmt "][:16], b"data": chunks[b"data"]}


def verbatim_flac(samples, bits):
    """Return an 8 kHz FLAC file of one uncompressed frame, for an even number of rows to 256."""
    count, channels = samples.shape
    stored = samples.view(np.uint8).reshape(samples.size, -1)[:, : -(-bits // 8)]
    info = struct.pack(
        ">HH6xQ", count, count, 8000 << 44 | channels - 1 << 41 | bits - 1 << 36 | count
    )
    depth = {12: 2, 20: 5, 32: 7}[bits]
    frame = bytes([0xFF, 0xF8, 0x64, channels - 1 << 4 | depth << 1, 0, count - 1])
    frame += _crc(frame, 0x107, 8)
    for column in samples.T.tolist():
        digits = "".join(f"{value % 2**bits:0{bits}b}" for value in column)
        frame += b"\x02" + int(digits, 2).to_bytes(len(digits) // 8)
    md5 = hashlib.md5(stored.tobytes()).digest()
    return b"fLaC\x80\0\0\x22" + info + md5 + frame + _crc(frame, 0x18005, 16)


def _crc(data, polynomial, bits):
    rest = int.from_bytes(data) << bits
    while rest >> bits:
        rest ^= polynomial << rest.bit_length() - bits - 1
    return rest.to_bytes(bits // 8)
