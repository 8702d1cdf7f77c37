"""rbnb, through its public API and `rbnb serve`."""

import math
import time
from contextlib import contextmanager

import numpy as np

import rbnb
from benchmarks import frames
from benchmarks.flush_forms import FORMS
from benchmarks.frames import SIGNAL, SMALL
from tests.processes import ServerProcess

NAME = "rbnb"
DURABILITY = "LMDB, synced before every acknowledgement"

RATE = 48_000
_NAMES = [f"c{number}" for number in range(8)]


@contextmanager
def serve(folder):
    with ServerProcess(folder) as server:
        yield server.address


class Writer:
    """Writes the ring "bench". Each method returns once its frames are acknowledged."""

    def __init__(self, address, limits=None):
        self._source = rbnb.Source("bench", address, **limits or {"archive": "all"})

    def small(self, first, count):
        for frame in frames.numbered(SMALL, first, count):
            self._source.flush({"x": frame})
        self._source.sync()

    def scalars(self, first, count):
        """Write the same numbers as `small` does, but as eight channels."""
        frame = dict(zip(_NAMES, SMALL.tolist(), strict=True))
        for number in range(first, first + count):
            frame["c0"] = float(number)
            self._source.flush(frame)
        self._source.sync()

    def bulk(self, first, count):
        for frame in frames.numbered(SIGNAL, first, count):
            self._source.flush({"x": frame}, rate=RATE, allow_future=True)
        self._source.sync()

    def form(self, name, first, count):
        flush = self._source.flush
        for data, options in FORMS[name].frames(first, count):
            flush(data, **options)
        self._source.sync()

    def paced(self, count, rate):
        for frame in frames.stamped(count, rate):
            self._source.flush({"x": frame})
        self._source.sync()


class Reader:
    def __init__(self, address, mode="subscribe"):
        self._sink = rbnb.Sink(address)
        if mode == "subscribe":
            self._stream = self._sink.subscribe("bench/*")
        elif mode == "monitor":
            self._stream = self._sink.monitor("bench/*", max_lag=5)

    def small(self, first, count):
        _check(self._stream.batches(), SMALL, first, count)

    def bulk(self, first, count):
        _check(self._stream.batches(), SIGNAL, first, count)

    def scalars(self, first, count):
        seen, batches = first, self._stream.batches()
        while seen < first + count:
            columns = [series.values for series in next(batches).values()]
            seen += frames.check(np.column_stack(columns), SMALL, seen)

    def one_by_one(self, first, count):
        for number, frame in zip(range(first, first + count), self._stream, strict=False):
            frames.check_one(frame["bench/x"].values[0], number)

    def wake(self, total):
        """Read on after a stall, and check that each frame is either read or counted as lost."""
        seen, batches = 0, self._stream.batches()
        while seen < total:
            try:
                seen += frames.check(next(batches)["bench/x"].values, SIGNAL, seen)
            except rbnb.Overrun as overrun:
                seen += overrun.lost
        assert seen == total

    def ages(self, count):
        return [frames.age(next(self._stream)["bench/x"].values[0], each) for each in range(count)]

    def held(self):
        """Return how many frames the ring holds, and how many numbers are in them."""
        channels = self._sink.channels("bench")
        numbers = sum(info.samples * math.prod(info.shape) for info in channels)
        return len(self._sink.sources("bench")[0].frames), numbers

    def replay(self, count, kind="bulk"):
        with self._sink.subscribe("bench/x", start="oldest") as stream:
            _check(stream.batches(), SIGNAL if kind == "bulk" else SMALL, 0, count)

    def request_all(self, count):
        _check(self._sink.request_chunks("bench/x", last=math.inf), SIGNAL, 0, count)

    def window(self, start, first, count, name="bench/c0"):
        """Read `count` samples from number `first` as arrays, and return the milliseconds."""
        low = np.datetime64(start * 1000 + first, "ms")
        began = time.perf_counter()
        series = self._sink.request(name, start=low, duration=count / 1000)[name]
        values, times = series.values, series.times
        took = time.perf_counter() - began
        assert np.array_equal(values, np.arange(first, first + count))
        assert np.array_equal(times, low + np.arange(count))
        return 1000 * took


def _check(maps, pattern, first, count):
    seen = first
    while seen < first + count:
        seen += frames.check(next(maps)["bench/x"].values, pattern, seen)
    assert seen == first + count
