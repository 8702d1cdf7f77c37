"""Lossless compression of arrays and bytes. The first byte of a result names its codec.

Expanding trusts its input, so check the checksum first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pcodec import ChunkConfig, standalone
from zlib_ng import zlib_ng

from rbnb.model.column import Buffer, bytes_of

RAW, PCODEC, ZLIB, PCODEC_BY_LANE = (bytes([number]) for number in range(4))

# Data stays raw unless it shrinks to this share of its size. A smaller gain, as from noise in
# floats, is not worth the slower reading.
_WORTHWHILE = 0.85
# A lane is one position within a sample, such as the left side of stereo sound. Up to this many
# lanes are compressed one after another, since each resembles itself more than its neighbours.
_MAX_LANES = 64
_CONFIG = ChunkConfig()


def compress_bytes(data: Buffer) -> bytes:
    return _smaller(data, ZLIB, zlib_ng.compress(data, 3))


def expand_bytes(packed: Buffer) -> Buffer:
    view = memoryview(packed)
    return view[1:] if view[:1] == RAW else zlib_ng.decompress(view[1:])


def compress_array(array: NDArray[Any]) -> bytes:
    """Compress an array whose first axis is the sample."""
    lanes = _as_lanes(np.ascontiguousarray(array))
    if lanes.itemsize == 1 or not lanes.size:  # pcodec is not made for single bytes
        return compress_bytes(bytes_of(array))
    by_lane = 1 < lanes.shape[1] <= min(_MAX_LANES, len(lanes))
    numbers = np.require((lanes.T if by_lane else lanes).reshape(-1), requirements=["C", "A"])
    packed = standalone.simple_compress(numbers, _CONFIG)
    return _smaller(bytes_of(array), PCODEC_BY_LANE if by_lane else PCODEC, packed)


def expand_array(packed: Buffer, out: NDArray[Any]) -> None:
    """Fill `out`, which must be contiguous, with the array that `compress_array` was given."""
    view, lanes = memoryview(packed), _as_lanes(out)
    if view[:1] == PCODEC:
        standalone.simple_decompress_into(bytes(view[1:]), lanes.reshape(-1))
    elif view[:1] == PCODEC_BY_LANE:
        numbers = np.empty(lanes.shape[::-1], lanes.dtype)
        standalone.simple_decompress_into(bytes(view[1:]), numbers.reshape(-1))
        for lane, row in enumerate(numbers):  # several times as quick as one transposed copy
            lanes[:, lane] = row
    else:
        lanes[:] = np.frombuffer(expand_bytes(view), lanes.dtype).reshape(lanes.shape)


def _as_lanes(array: NDArray[Any]) -> NDArray[Any]:
    """View an array with a row for each sample. A complex number is two lanes."""
    rows = array.reshape(len(array), array.size // max(len(array), 1))
    return rows.view(rows.real.dtype) if rows.dtype.kind == "c" else rows


def _smaller(raw: Buffer, codec: bytes, packed: bytes) -> bytes:
    return codec + packed if len(packed) < _WORTHWHILE * len(raw) else RAW + raw
