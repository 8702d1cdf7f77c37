"""Write a small archive that uses every part of the format: `python -m tools.specimen DIR`.

Beside it goes `contents.json`, which lists what was sent. Only the ids of rings and spans, and the
jobs, are read back from the server. Every later release must open the specimens in
tests/promises/archives.
"""

import gzip
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import rbnb
from rbnb.model.jobs import as_json
from rbnb.store.archive import record_parts
from rbnb.store.archive.environment import DATA
from rbnb.store.compaction import compression
from rbnb.store.compaction.compactor import Compactor
from rbnb.store.maintenance import backup
from rbnb.store.ring import ring
from rbnb.wire.endpoint import resolve
from tools.administration import clear_ring
from tools.children import until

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

RINGS: dict[str, dict[str, Any]] = {
    "types": {"cache": 2, "max_bytes": 10**6},
    "timings": {"archive": 10, "max_age": 86_400},
    "cleared ü": {"archive": 5},
    "empty": {"archive": 5},
    "packed": {"cache": 1},
    "late": {"cache": 2, "archive": 48},
    "copy": {"archive": 9},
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


def _for_each_codec() -> Iterator[_Put]:
    """Yield channels of every type, with shapes and values that bring out each of its codecs."""
    noise, times = np.random.default_rng(1), [T0 + 1000 * each for each in range(24)]
    for name in ("bool", *INTEGERS, *FLOATS):
        yield f"{name}/single", np.array([1], name), times[:1]  # too short to shrink
        yield f"{name}/wide", (np.arange(72) // 60).astype(name)[None], times[:1]
        lanes = np.arange(24)[:, None] // 20 + [0, 7, 100]
        yield f"{name}/lanes", (lanes * (1 + 2j if "complex" in name else 1)).astype(name), times
    yield "text/single", ["é"], times[:1]
    yield "text/many", ["é" * (each % 3) for each in range(24)], times
    yield "blob/single", [noise.bytes(40)], times[:1]
    yield "blob/many", [bytes(each % 5) for each in range(24)], times


def _moment(time: int) -> np.datetime64:
    return np.datetime64(time, "ns")


class _Ledger:
    """Writes and corrects one ring, and notes for contents.json what the ring must then hold."""

    def __init__(self, name: str, limits: dict[str, Any]) -> None:
        self.name, self.limits = name, limits
        self.first = self.end = self.repeats = 0
        self.entries: list[dict[str, Any]] = []  # one for each channel of each frame
        self.units: dict[str, str] = {}  # those that the next samples get
        self.spans: list[dict[str, Any]] = []

    def open(self, server: rbnb.Server, **options: Any) -> rbnb.Source:
        source = rbnb.Source(self.name, server, **self.limits, **options)
        if not options.get("backfill"):
            source.register("described", dtype="int8", shape=(2,), **METADATA)  # type: ignore[arg-type]
        return source

    def send(
        self,
        source: rbnb.Source,
        puts: Iterable[_Put],
        *,
        repeats: Iterable[_Put] = (),
        backfill: bool = False,
        replace: bool = False,
    ) -> None:
        """Flush one frame. Its `repeats` are channels whose samples the ring holds already."""
        frame = rbnb.ChannelMap()
        self.repeats += sum(len(_put(frame, *each)["times"]) for each in repeats)
        entries = [_put(frame, *each) for each in puts]
        source.flush(frame, late="replace" if replace else None)
        source.sync()
        is_late = any(
            each["times"][0] < held["times"][-1]
            for each in entries
            for held in self._of(each["channel"])
        )
        for each in entries:
            if replace:
                self._note_span([each["channel"]], each["times"][0], each["times"][-1] + 1)
            extra = {"late": is_late, "backfill": backfill, "unit": self.units.get(each["channel"])}
            self.entries.append(each | {"frame": self.end} | {k: v for k, v in extra.items() if v})
        self.end += bool(entries)
        self.first = max(self.first, self.end - self.limits.get("archive", self.end))

    def hide(self, admin: rbnb.Admin, names: list[str], start: int, end: int) -> None:
        full = [f"{self.name}/{name}" for name in names]
        span = admin.hide(full, _moment(start), _moment(end), "iced ü")
        self._note_span(names, start, end, id=span.id, reason="iced ü")

    def rename(self, admin: rbnb.Admin, old: str, new: str) -> None:
        admin.rename(f"{self.name}/{old}", f"{self.name}/{new}")
        for entry in self._of(old):
            entry["channel"] = new
        for span in self.spans:
            span["channels"] = [new if each == old else each for each in span["channels"]]

    def drop(self, admin: rbnb.Admin, name: str) -> None:
        admin.drop(f"{self.name}/{name}")
        self.entries = [each for each in self.entries if each["channel"] != name]

    def samples(self, frames: range) -> list[dict[str, Any]]:
        """Return the entries of these frames, with the channels' full names."""
        own = (each for each in self.entries if each["frame"] in frames)
        return [each | {"channel": f"{self.name}/{each['channel']}"} for each in own]

    def _of(self, name: str) -> list[dict[str, Any]]:
        return [each for each in self.entries if each["channel"] == name]

    def _note_span(self, names: list[str], start: int, end: int, **more: str) -> None:
        self.spans.append({"channels": names, "start": start, "end": end, "reason": "replaced"})
        self.spans[-1] |= more
        for entry in (each for name in names for each in self._of(name)):
            if places := {i for i, time in enumerate(entry["times"]) if start <= time < end}:
                entry["hidden"] = sorted({*entry.get("hidden", ()), *places})


def _put(
    frame: rbnb.ChannelMap, name: str, values: Any, timing: list[int] | tuple[int, Fraction, int]
) -> dict[str, Any]:
    """Add a channel to a frame, and return the start of its entry in contents.json."""
    rate = None
    if isinstance(timing, list):
        times = timing
        frame.put(name, values, times=np.array(times, "datetime64[ns]"))
    else:
        anchor, rate, first = timing
        times = [anchor + (first + i) * 10**9 // rate for i in range(len(values))]
        frame.put(name, values, rate=rate, time=None if first else _moment(anchor))
    numbers = isinstance(values, np.ndarray)
    return {
        "channel": name,
        "dtype": str(values.dtype) if numbers else "text" if isinstance(values[0], str) else "blob",
        "shape": values.shape[1:] if numbers else (),
        "rate": rate and str(rate),
        "times": times,
        "hex": [sample_bytes(value).hex() for value in values],
    }


def sample_bytes(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return bytes(np.asarray(value, value.dtype.newbyteorder("<")).tobytes())


def _write_day(server: rbnb.Server, ledger: _Ledger, day: int, unit: str) -> None:
    """Write frames in order, and then late frames, repeats and corrections of every kind."""
    start = T0 + day * 86_400 * 10**9

    def rows(*seconds: int, offset: float = 0) -> list[_Put]:
        times, values = [start + each * 10**9 for each in seconds], np.array(seconds) + offset
        return [
            ("force", values + 0.5, times),
            ("tmep", np.stack([values, -values], 1).astype("int16"), times),
            ("note", [f"№{each}" for each in values], times),
            ("junk", values.astype("float32"), times),
        ]

    def wave(second: int) -> list[_Put]:
        values = np.arange(6, dtype="int32") + second
        return [("wave", values, (start + second * 10**9, Fraction(3), 0))]

    with (
        rbnb.Admin(server) as admin,
        ledger.open(server, late="merge") as live,
        ledger.open(server, backfill=True) as card,
    ):
        live.register("force", unit=unit)
        ledger.units["force"] = unit
        ledger.send(live, [*rows(0, 1, 2), *wave(0)])
        ledger.send(live, [*rows(90, 91), *wave(90)])
        ledger.send(live, rows(*range(92, 112)))  # it fills a block
        for seconds in (50, 70), (10, 60), (30,), (20, 40, 80):
            ledger.send(live, rows(*seconds))
        ledger.send(live, wave(50))
        ledger.send(live, wave(51))  # it overlaps the last one
        ledger.send(live, [*rows(50, offset=1)[:3], *wave(95)])  # other values at a stored time
        ledger.send(live, [], repeats=rows(10, 60))
        ledger.send(card, wave(20), repeats=rows(30), backfill=True)
        ledger.send(card, rows(3, 4, 5), backfill=True)
        ledger.send(live, rows(35, 45, offset=100)[:1], replace=True)
        ledger.send(card, rows(60, offset=100)[2:3], backfill=True, replace=True)
        ledger.hide(admin, ["tmep", "wave"], start + 10**9, start + 21 * 10**9)
        admin.unhide(admin.hide(ledger.name, None, None))
        ledger.send(card, rows(*range(112, 132)), backfill=True)  # not late; it fills a block
        ledger.send(live, rows(15)[:3] + wave(15))  # it is visible, within a hidden span
        ledger.send(card, rows(16)[:3], backfill=True)


def _write_compressed(server: rbnb.Server, ledgers: dict[str, _Ledger]) -> None:
    """Write the blocks and the sorted copies that end up compressed."""
    compactor, packed, late = _idle_compactor(server), ledgers["packed"], ledgers["late"]
    with packed.open(server) as source, rbnb.Admin(server) as admin:
        packed.send(source, [("gone", np.ones(400), (T0, Fraction(1), 0))])
        packed.send(source, _for_each_codec())
        for number in range(6):
            packed.send(source, _timings(number))
        packed.drop(admin, "gone")  # this leaves a block with no tracks
        _write_day(server, late, 0, "V")
    with patch.object(compression, "_WORTHWHILE", math.inf):
        compactor.catch_up(seal=True)


def _write_raw(server: rbnb.Server, ledgers: dict[str, _Ledger]) -> None:
    """Write the rest, to a server that does not compress."""
    compactor, late = _idle_compactor(server), ledgers["late"]
    with rbnb.Admin(server) as admin:
        _write_day(server, late, 1, "V")
        compactor.catch_up()
        late.rename(admin, "tmep", "temp")
        late.drop(admin, "junk")  # its samples stay in the blocks
        _write_day(server, late, 2, "kN")  # this uses both names again
        admin.rename("late", "renamed")
        late.name = "renamed"
    for name, end in {"types": 5, "timings": 20, "cleared ü": 3, "empty": 0}.items():
        ledger = ledgers[name]
        with ledger.open(server) as source:
            for number in range(end):
                if name == "cleared ü" and number == 2:
                    clear_ring(server, name)
                    ledger.first, ledger.entries = number, []
                ledger.send(source, _types(number) if name == "types" else _timings(number))


def _write_copy(server: rbnb.Server, ledger: _Ledger) -> None:
    """Mirror a ring with a late frame and a hidden span, and add a backfill to the copy."""
    config = {"mirrors": {"home": {"patterns": [ledger.name], "to": server.address}}}
    with rbnb.Server(config=config) as origin, rbnb.Admin(server) as admin:
        with ledger.open(origin, late="merge") as source:
            for seconds in (10, 20), (15,):
                times = [T0 + each * 10**9 for each in seconds]
                ledger.send(source, [("x", np.array(seconds, "float64"), times)])
            ledger.send(source, [("x", np.array([21.0]), [T0 + 20 * 10**9])], replace=True)
        until(lambda: admin.hidden(f"{ledger.name}*/**"), "the mirror")
    with ledger.open(server, backfill=True) as card:
        ledger.send(card, [("x", np.array([5.0]), [T0 + 5 * 10**9])], backfill=True)


def _idle_compactor(server: rbnb.Server) -> Compactor:
    """Stop the server's background work, so that it happens only on `catch_up`."""
    compactor: Compactor = server._hub.store.compactor  # type: ignore[attr-defined]
    compactor.close()
    return compactor


def _listed(server: rbnb.Server, ledgers: Iterable[_Ledger]) -> dict[str, Any]:
    """Return the rings' part of contents.json."""
    rings, samples, expired = {}, [], []
    with rbnb.Sink(server) as sink:
        for ledger in ledgers:
            rings[ledger.name] = {
                "id": sink.sources(ledger.name)[0].ring_id,
                "frames": [ledger.first, ledger.end],
                "limits": ledger.limits,
                "repeats": ledger.repeats,
                "spans": ledger.spans,
            }
            samples += ledger.samples(range(ledger.first, ledger.end))
            expired += [[e["channel"], e["times"]] for e in ledger.samples(range(ledger.first))]
    return {"rings": rings, "metadata": METADATA, "expired": expired, "samples": samples}


def _run_jobs(server: rbnb.Server, folder: Path) -> dict[str, Any]:
    """Run, cancel and remove some jobs, and return their part of contents.json."""
    from rbnb.jobs.agent.agent import Agent  # it needs POSIX, and tests on Windows use this module

    (file := folder / "agent.toml").write_text('name = "one"\n[tasks.say]\ncommand = ["echo", "é"]')
    with rbnb.Jobs(server) as jobs:
        with closing(Agent(file, resolve(server), {}, lambda text: None)):
            said = jobs.wait(jobs.add("say", {"k": "ü"}, channels="types/*", start=1, end=2))
        jobs.cancel(jobs.add("never"))
        jobs.remove(jobs.add("never"))
        listed = [as_json(job) for job in jobs.list()]
    return {"config": CONFIG, "jobs": listed, "logs": {said.id: "é\n"}}


def write_specimen(target: Path) -> None:
    """Create the folder `target`, with a gzipped archive and its contents.json."""
    ledgers = {name: _Ledger(name, limits) for name, limits in RINGS.items()}
    with (
        tempfile.TemporaryDirectory() as folder,
        # Blocks are small, so that the rings have deleted blocks, sealed blocks and a tail, and so
        # that records are stored in several parts.
        patch.multiple(ring, SEAL_BYTES=600, SEAL_BYTES_PER_CHANNEL=0, MAX_TAIL_BLOCKS=3),
        patch.object(record_parts, "PART_BYTES", 500),
    ):
        began = time.time_ns() // 10**6
        with rbnb.Server(folder) as server:
            _write_compressed(server, ledgers)
        with rbnb.Server(folder, config=CONFIG, compress=False) as server:
            _write_raw(server, ledgers)
            _write_copy(server, ledgers["copy"])
            arrivals = [began, time.time_ns() // 10**6]  # in milliseconds; `max_age` goes by them
            contents = {"arrivals": arrivals} | _listed(server, ledgers.values())
            contents |= _run_jobs(server, Path(folder))
        backup.compact_archive(Path(folder), lambda nbytes: None, compress=False)
        target.mkdir(parents=True)
        (target / f"{DATA}.gz").write_bytes(gzip.compress(Path(folder, DATA).read_bytes(), mtime=0))
    text = json.dumps(contents).replace('{"channel"', '\n{"channel"').replace(" \n", "\n")
    (target / "contents.json").write_text(text + "\n")


if __name__ == "__main__":
    write_specimen(Path(sys.argv[1]))
