"""The rings of a run, and the frames that the sources write to them.

Each ring has one source, and is set up to bring out a different kind of bug. Every value and time
of a frame is computed from its ring, its incarnation and its number, so the checks can compute it
again.

An incarnation is one process of a source. It numbers its frames from 0. Where the source stamps the
frames itself, their times count as 0 here, and `checks.timestamps` checks the real ones.
"""

import hashlib
import zlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rbnb
from tools.crash.journal import Seen


class RingSpec(NamedTuple):
    """A ring's limits, and how its source behaves."""

    archive: int | Literal["all"]
    cache: int
    blob_bytes: int  # the largest size of the channel "blob"
    clocked: bool = True  # False: all frames have the same time
    large_every: int = 0  # one frame in this many is over 1 MiB
    bursts: tuple[int, ...] = (1, 1, 1, 2, 5, 15)  # how many frames its source flushes at once
    spooled: bool = False
    stamped: bool = False  # its source gives no times, and has a wall clock that steps


KEPT, WRAPPING, RESIZED, TIMELESS = "kept", "wrapping", "resized", "timeless"
SPOOLED, STEPPING, ROAMING = "spooled", "stepping", "roaming"
LARGE = "large"

# The base for the spooled and stamped rings. They keep every frame, so that the audit finds every
# frame and timestamp. They get few frames, since each costs every sink some CPU. The times that
# their sources give do not advance: a frame that arrives twice would otherwise be passed over as a
# repeat, which would hide the bug.
_QUIET = RingSpec("all", cache=20, blob_bytes=2_000, clocked=False, bursts=(1, 1, 1, 2))

# The rings of the single-server scenario.
RINGS = {
    KEPT: RingSpec("all", cache=20, blob_bytes=8_000),
    # Large frames, so that a slow sink's read-ahead fills, and the server has to hold back.
    WRAPPING: RingSpec(150, cache=10, blob_bytes=120_000),
    RESIZED: RingSpec(100, cache=30, blob_bytes=8_000),
    # All its frames have the same time. In another ring, a frame that arrived twice would be
    # passed over as a repeat; here only the sequence number keeps it out.
    TIMELESS: RingSpec("all", cache=1_000, blob_bytes=200, clocked=False),
    SPOOLED: _QUIET._replace(spooled=True),
    STEPPING: _QUIET._replace(stamped=True),
    ROAMING: _QUIET._replace(spooled=True, stamped=True),
}
WITH_SPOOL = [ring for ring, spec in RINGS.items() if spec.spooled]
WITH_STAMPS = [ring for ring, spec in RINGS.items() if spec.stamped]
SPECS = RINGS | {
    # For the cluster. A large frame takes several NATS messages, and the ring always holds one.
    LARGE: RingSpec(150, cache=10, blob_bytes=8_000, large_every=140),
}


_RATE = 44_100
_WAVE_EVERY = 4  # one frame in this many has the channel "wave"
_EPOCH = 10**18
_INCARNATION_NS = 3_600 * 10**9  # each incarnation's times start this much after the last one's
_FRAME_NS = 100_000
_LARGE_BYTES = 1 << 20


class Samples(NamedTuple):
    values: NDArray[Any]
    times: NDArray[np.datetime64]


def content(ring: str, incarnation: int, number: int) -> dict[str, Samples]:
    """Compute the channels of one frame."""
    spec = SPECS[ring]
    noise = hashlib.shake_128(f"{ring} {incarnation} {number}".encode())
    draws = noise.digest(8)
    start = 0 if spec.stamped else _EPOCH + incarnation * _INCARNATION_NS
    times = np.array([start + number * _FRAME_NS * spec.clocked], "M8[ns]")
    values: dict[str, Any] = {
        "incarnation": float(incarnation),
        "number": float(number),
        "level": int.from_bytes(draws[:4]) / 7,
    }
    if draws[4] < 64:
        values["note"] = f"{number}°" * (draws[5] % 40)
    large = is_large(ring, number)
    if large or draws[6] < 128:
        size = (
            _LARGE_BYTES + 4_000 * draws[7] if large else spec.blob_bytes * draws[7] ** 2 // 255**2
        )
        values["blob"] = (noise.digest(251) * (size // 251 + 1))[:size]
    frame = {
        name: Samples(np.array([value], float if isinstance(value, float) else object), times)
        for name, value in values.items()
    }
    if spec.clocked and number % _WAVE_EVERY == 0:
        places = np.arange(_wave_start(number), _wave_start(number + _WAVE_EVERY))
        wave = np.frombuffer(noise.digest(2 * len(places)), "int16")
        frame["wave"] = Samples(wave, (start + places * 10**9 // _RATE).astype("M8[ns]"))
    return frame


def is_large(ring: str, number: int) -> bool:
    every = SPECS[ring].large_every
    return bool(every) and number % every == 0


def _wave_start(number: int) -> int:
    """Return the index of the frame's first sample in the channel "wave", which has a rate.

    Frames hold different numbers of its samples, and at least one.
    """
    piece = number // _WAVE_EVERY
    return 32 * piece + piece**2 % 31


def flush(source: rbnb.Source, incarnation: int, number: int) -> None:
    """Compute one frame, and flush it through `source`."""
    frame = content(source.name, incarnation, number)
    wave = frame.pop("wave", None)
    values = {name: samples.values.item() for name, samples in frame.items()}
    time = None if SPECS[source.name].stamped else frame["number"].times[0]
    if wave is None:
        source.flush(values, time=time)
        return
    mixed = rbnb.ChannelMap()
    for name, value in values.items():
        mixed.put(name, value)
    mixed.put("wave", wave.values, rate=_RATE, time=None if number else wave.times[0])
    source.flush(mixed, time=time)


def received(frame: rbnb.ChannelMap) -> dict[str, Samples]:
    """Return the samples that a sink received, by channel name without the ring."""
    return {
        name.partition("/")[2]: Samples(series.values, series.times)
        for name, series in frame.items()
    }


def digest(frame: Mapping[str, Samples]) -> int:
    """Return a checksum of a frame's names, types, times and values."""
    total = 0
    for name, (values, times) in sorted(frame.items()):
        total = zlib.crc32(f"{name} {values.dtype.str} {values.shape}".encode(), total)
        total = zlib.crc32(times.tobytes(), total)
        for part in values if values.dtype == object else [values.tobytes()]:
            total = zlib.crc32(part.encode() if isinstance(part, str) else part, total)
    return total


def seen_record(frame: rbnb.ChannelMap, position: str = "") -> Seen:
    """Describe a frame that a sink received, as a record for its journal."""
    assert frame.source and frame.frames
    samples, stamps = received(frame), None
    if SPECS[frame.source].stamped:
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
