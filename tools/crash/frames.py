"""Frames whose every value and time follows from their ring, incarnation and number.

An incarnation is one process of a source. It numbers its frames from 0. Where the source stamps
them, their times count as 0 here, and `stamps` checks the real ones.
"""

import hashlib
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rbnb
from tools.crash.journal import Seen
from tools.crash.rings import SHAPES

_RATE = 44_100
_WAVE_EVERY = 4
_EPOCH = 10**18
_INCARNATION_NS = 3_600 * 10**9
_FRAME_NS = 100_000
_LUMP_BYTES = 1 << 20


class Samples(NamedTuple):
    values: NDArray[Any]
    times: NDArray[np.datetime64]


def content(ring: str, incarnation: int, number: int) -> dict[str, Samples]:
    shape = SHAPES[ring]
    noise = hashlib.shake_128(f"{ring} {incarnation} {number}".encode())
    dice = noise.digest(8)
    start = 0 if shape.stamped else _EPOCH + incarnation * _INCARNATION_NS
    times = np.array([start + number * _FRAME_NS * shape.clocked], "M8[ns]")
    values: dict[str, Any] = {
        "incarnation": float(incarnation),
        "number": float(number),
        "level": int.from_bytes(dice[:4]) / 7,
    }
    if dice[4] < 64:
        values["note"] = f"{number}°" * (dice[5] % 40)
    lump = is_lump(ring, number)
    if lump or dice[6] < 128:
        size = _LUMP_BYTES + 4_000 * dice[7] if lump else shape.blob_bytes * dice[7] ** 2 // 255**2
        values["blob"] = (noise.digest(251) * (size // 251 + 1))[:size]
    frame = {
        name: Samples(np.array([value], float if isinstance(value, float) else object), times)
        for name, value in values.items()
    }
    if shape.clocked and number % _WAVE_EVERY == 0:
        places = np.arange(_wave_start(number), _wave_start(number + _WAVE_EVERY))
        wave = np.frombuffer(noise.digest(2 * len(places)), "int16")
        frame["wave"] = Samples(wave, (start + places * 10**9 // _RATE).astype("M8[ns]"))
    return frame


def is_lump(ring: str, number: int) -> bool:
    every = SHAPES[ring].lump_every
    return bool(every) and number % every == 0


def _wave_start(number: int) -> int:
    """Where a frame's piece lies in the run. Pieces differ in length, and none is empty."""
    piece = number // _WAVE_EVERY
    return 32 * piece + piece**2 % 31


def flush(source: rbnb.Source, incarnation: int, number: int) -> None:
    frame = content(source.name, incarnation, number)
    wave = frame.pop("wave", None)
    values = {name: samples.values.item() for name, samples in frame.items()}
    time = None if SHAPES[source.name].stamped else frame["number"].times[0]
    if wave is None:
        source.flush(values, time=time)
        return
    mixed = rbnb.ChannelMap()
    for name, value in values.items():
        mixed.put(name, value)
    mixed.put("wave", wave.values, rate=_RATE, time=None if number else wave.times[0])
    source.flush(mixed, time=time)


def received(frame: rbnb.ChannelMap) -> dict[str, Samples]:
    return {
        name.partition("/")[2]: Samples(series.values, series.times)
        for name, series in frame.items()
    }


def digest(frame: Mapping[str, Samples]) -> int:
    total = 0
    for name, (values, times) in sorted(frame.items()):
        total = zlib.crc32(f"{name} {values.dtype.str} {values.shape}".encode(), total)
        total = zlib.crc32(times.tobytes(), total)
        for part in values if values.dtype == object else [values.tobytes()]:
            total = zlib.crc32(part.encode() if isinstance(part, str) else part, total)
    return total


def sighting(frame: rbnb.ChannelMap, position: str = "") -> Seen:
    assert frame.source and frame.frames
    samples, stamps = received(frame), None
    if SHAPES[frame.source].stamped:
        stamps = {name: int(each.times.view("int64")[0]) for name, each in samples.items()}
        samples = {
            name: Samples(values, np.zeros_like(times)) for name, (values, times) in samples.items()
        }
    incarnation, number = (
        int(samples[name].values[0]) if name in samples else None
        for name in ("incarnation", "number")
    )
    return Seen(
        frame.source,
        frame.frames.start,
        frame.skipped,
        incarnation,
        number,
        " ".join(sorted(samples)),
        digest(samples),
        position,
        stamps,
    )
