"""Write a small archive with every sample type and kind of timing: `python -m tools.specimen DIR`.

Beside it goes `contents.json`, which lists what was sent. Only the rings' ids and the jobs in that
file are read back from the server. Every later release must open the specimens in
tests/promises/archives.
"""

import gzip
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

import rbnb
from rbnb.jobs.agent.agent import Agent
from rbnb.model.jobs import as_json
from rbnb.store.archive import record_parts
from rbnb.store.archive.environment import DATA
from rbnb.store.maintenance import backup
from rbnb.store.ring import ring
from rbnb.wire.endpoint import resolve
from tools.administration import clear_ring

T0 = 1_740_830_400 * 10**9
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64", "complex64", "complex128"]
METADATA = {"unit": "°C", "description": "Δ", "mime": "text/plain", "attributes": {"k": [1, None]}}
CONFIG = {
    "jobs": {"max_age": "inf"},
    "triggers": {
        "yearly": {"cron": "0 0 1 1 *", "task": "later"},
        "each": {"on": "sample", "watch": "types/int8", "task": "event"},
        "gone": {"on": "leave", "watch": "types", "task": "event"},
    },
}

# A channel's name, its samples, and a list of times or a run's anchor, rate and first index.
_Put = tuple[str, Any, list[int] | tuple[int, Fraction, int]]


def _types(number: int) -> Iterator[_Put]:
    times = [T0 + 10 * number + each for each in range(4)]
    for name in INTEGERS:
        span = np.iinfo(name)
        yield name, np.array([span.min, span.max, 0, number], name), times
    for name in FLOATS:
        odd = [np.nan, -np.inf, -0.0, number / 3 + (2j if "complex" in name else 0)]
        yield name, np.array(odd, name), times
    yield "bool", np.array([True, False, True, number % 2], bool), times
    yield "arrays/2x3", np.arange(24, dtype="int16").reshape(4, 2, 3) + number, times
    yield "text", ["", "é\0\n", "温度", str(number)], times
    yield "blob", [b"", b"\xff\0", bytes(number), b"\0"], times


def _timings(number: int) -> Iterator[_Put]:
    def samples(count: int) -> Any:
        return np.arange(count, dtype="float32") + number

    second = T0 + number * 10**9
    yield "run", samples(3), (T0, Fraction(48_000), 3 * number)
    yield "fractional run", samples(2), (T0, Fraction(30_000, 1_001), 2 * number)
    yield "gaps", samples(1 + number % 3), (second, Fraction(1_000), 0)
    yield "mixed", samples(2), (second, Fraction(7), 0) if number % 2 else [second, second + 1]
    yield "equal times", samples(2), [T0, T0]
    yield "before 1970", samples(1), [number - T0]
    if number % 4 == 1:
        yield "rare", samples(1), [second]


def _send(source: rbnb.Source, number: int, puts: Iterator[_Put]) -> Iterator[dict[str, Any]]:
    """Flush one frame, and yield the entry in contents.json for each of its channels."""
    frame = rbnb.ChannelMap()
    for name, values, timing in puts:
        rate = None
        if isinstance(timing, list):
            times = timing
            frame.put(name, values, times=np.array(times, "datetime64[ns]"))
        else:
            anchor, rate, first = timing
            times = [anchor + (first + i) * 10**9 // rate for i in range(len(values))]
            frame.put(name, values, rate=rate, time=None if first else np.datetime64(anchor, "ns"))
        numbers = isinstance(values, np.ndarray)
        yield {
            "channel": f"{source.name}/{name}",
            "frame": number,
            "dtype": str(values.dtype) if numbers else name,
            "shape": values.shape[1:] if numbers else (),
            "rate": rate and str(rate),
            "times": times,
            "hex": [sample_bytes(value).hex() for value in values],
        }
    source.flush(frame)
    source.sync()


def sample_bytes(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return bytes(np.asarray(value, value.dtype.newbyteorder("<")).tobytes())


def _fill(server: rbnb.Server) -> dict[str, Any]:
    """Write the rings, and return their part of contents.json."""
    rings: dict[str, dict[str, Any]] = {
        "types": {"frames": [0, 5], "limits": {"cache": 2, "max_bytes": 10**6}},
        "timings": {"frames": [10, 20], "limits": {"archive": 10, "max_age": 86_400}},
        "cleared ü": {"frames": [2, 3], "limits": {"archive": 5}},
        "empty": {"frames": [0, 0], "limits": {"archive": 5}},
    }
    sent: list[dict[str, Any]] = []
    began = time.time_ns() // 10**6
    for name, about in rings.items():
        first, end = about["frames"]
        with rbnb.Source(name, server, **about["limits"]) as source:
            source.register("described", dtype="int8", shape=(2,), **METADATA)  # type: ignore[arg-type]
            for number in range(end):
                if name == "cleared ü" and number == first:
                    clear_ring(server, name)
                puts = _types(number) if name == "types" else _timings(number)
                sent += [each for each in _send(source, number, puts) if number >= first]
        with rbnb.Sink(server) as sink:
            about["id"] = sink.sources(name)[0].ring_id
    arrivals = [began, time.time_ns() // 10**6]  # in milliseconds; `max_age` goes by them
    return {"rings": rings, "metadata": METADATA, "arrivals": arrivals, "samples": sent}


def _run_jobs(server: rbnb.Server, folder: Path) -> dict[str, Any]:
    """Run, cancel and remove some jobs, and return their part of contents.json."""
    (file := folder / "agent.toml").write_text('name = "one"\n[tasks.say]\ncommand = ["echo", "é"]')
    with rbnb.Jobs(server) as jobs:
        with closing(Agent(file, resolve(server), {}, lambda text: None)):
            said = jobs.wait(jobs.add("say", {"k": "ü"}, channels="types/*", start=1, end=2))
        jobs.cancel(jobs.add("never"))
        jobs.remove(jobs.add("never"))
        listed = [as_json(job) for job in jobs.list()]
    return {"config": CONFIG, "jobs": listed, "logs": {said.id: "é\n"}}


def write_specimen(target: Path) -> None:
    """Create the folder `target`, with a compressed archive and its contents.json."""
    with tempfile.TemporaryDirectory() as folder:
        with rbnb.Server(folder, config=CONFIG) as server:
            contents = _fill(server) | _run_jobs(server, Path(folder))
        backup.compact_archive(Path(folder), lambda nbytes: None)
        target.mkdir(parents=True)
        (target / f"{DATA}.gz").write_bytes(gzip.compress(Path(folder, DATA).read_bytes(), mtime=0))
    text = json.dumps(contents).replace('{"channel"', '\n{"channel"').replace(" \n", "\n")
    (target / "contents.json").write_text(text + "\n")


if __name__ == "__main__":
    # Make blocks small, so that the rings have deleted blocks, sealed blocks and a tail, and so
    # that records are stored in several parts.
    ring.SEAL_BYTES, ring.SEAL_BYTES_PER_CHANNEL, ring.MAX_TAIL_BLOCKS = 600, 0, 3
    record_parts.PART_BYTES = 500
    write_specimen(Path(sys.argv[1]))
