"""Redis Streams, through redis-py with hiredis: pipelines to write, and batches to read."""

import time
from contextlib import contextmanager

import hiredis  # noqa: F401 (redis-py would go without it in silence)
import numpy as np
import redis

from benchmarks import frames
from benchmarks.flush_forms import FORMS
from benchmarks.frames import SIGNAL, SMALL
from benchmarks.systems.peer_server import running

NAME = "Redis"
DURABILITY = "append-only file, synced once a second"

_SAMPLE = np.dtype([("time", "M8[ns]"), ("value", "f8")])


@contextmanager
def serve(folder):
    """Run Redis with no snapshots and no rewriting of its file, which would only slow it."""
    options = ["--appendonly", "yes", "--appendfsync", "everysec", "--save", ""]
    options += ["--auto-aof-rewrite-percentage", 0, "--dir", folder, "--bind", "127.0.0.1"]
    with running("redis-server", lambda port: ["--port", port, *options]) as port:
        yield port


def _connect(port):
    return redis.Redis("127.0.0.1", port, protocol=2, socket_timeout=None)


class Writer:
    def __init__(self, port):
        self._redis = _connect(port)

    def small(self, first, count):
        self._add((("*", each.tobytes()) for each in frames.numbered(SMALL, first, count)), 1000)

    def bulk(self, first, count):
        self._add((("*", each.tobytes()) for each in frames.numbered(SIGNAL, first, count)), 16)

    def form(self, name, first, count):
        form = FORMS[name]
        self._add((("*", form.to_bytes(*each)) for each in form.frames(first, count)), 1000)

    def paced(self, count, rate):
        for frame in frames.stamped(count, rate):
            self._redis.execute_command("XADD", "bench", "*", "d", frame.tobytes())

    def samples(self, start, count):
        """Write one sample for each millisecond, with its number as its value."""
        samples = np.empty(count, _SAMPLE)
        samples["value"] = np.arange(count)
        samples["time"] = np.datetime64(start, "s") + np.arange(count).astype("m8[ms]")
        ids = range(start * 1000, start * 1000 + count)
        self._add(zip(ids, map(np.void.tobytes, samples), strict=True), 1000)

    def _add(self, entries, batch):
        pipeline = self._redis.pipeline(transaction=False)
        for number, (name, payload) in enumerate(entries, 1):
            pipeline.execute_command(b"XADD", b"bench", name, b"d", payload)
            if number % batch == 0:
                pipeline.execute()
        pipeline.execute()


class Reader:
    def __init__(self, port):
        self._redis = _connect(port)
        # Take replies as hiredis gives them, since redis-py would make a dict of each entry.
        for command in ("XREAD", "XRANGE"):
            self._redis.set_response_callback(command, lambda reply, **options: reply)
        self._last = b"0"

    def small(self, first, count):
        self._batches(SMALL, first, first + count, 5000)

    def bulk(self, first, count):
        self._batches(SIGNAL, first, first + count, 16)

    def one_by_one(self, first, count):
        seen = first
        while seen < first + count:
            for payload in self._read(5000):
                frames.check_one(np.frombuffer(payload), seen)
                seen += 1

    def ages(self, count):
        ages = []
        while len(ages) < count:
            for payload in self._read(100):
                ages.append(frames.age(np.frombuffer(payload), len(ages)))
        return ages

    def window(self, start, first, count):
        """Read `count` samples from number `first` as arrays, and return the milliseconds."""
        began, low = time.perf_counter(), start * 1000 + first
        entries = self._redis.execute_command("XRANGE", "bench", low, low + count - 1)
        samples = np.frombuffer(b"".join([fields[1] for _, fields in entries]), _SAMPLE)
        took = time.perf_counter() - began
        assert np.array_equal(samples["value"], np.arange(first, first + count))
        assert np.array_equal(samples["time"], np.datetime64(low, "ms") + np.arange(count))
        return 1000 * took

    def _batches(self, pattern, seen, end, batch):
        while seen < end:
            seen += frames.check_payloads(self._read(batch), pattern, seen)

    def _read(self, batch):
        command = "XREAD", "COUNT", batch, "BLOCK", 0, "STREAMS", "bench", self._last
        ((_, entries),) = self._redis.execute_command(*command)
        self._last = entries[-1][0]
        return [fields[1] for _, fields in entries]
