"""The source and the sink of a benchmark. Each runs in its own process, and obeys a pipe."""

import numpy as np

import rbnb


def scalars(source, first, count):
    """Eight channels of one float64 each."""
    for number in range(first, first + count):
        x = float(number)
        source.flush({"c0": x, "c1": x, "c2": x, "c3": x, "c4": x, "c5": x, "c6": x, "c7": x})


def arrays(source, first, count):
    """One channel whose sample is eight float64."""
    sample = np.zeros(8)
    for number in range(first, first + count):
        sample[0] = number
        source.flush({"c0": sample})


def write(address, pipe, form):
    with rbnb.Source("bench", address) as source:
        pipe.send("ready")
        while task := pipe.recv():
            form(source, *task)
            source.sync()
            pipe.send("synced")


def read(address, pipe):
    """Checks that every frame arrives once and in order."""
    with rbnb.Sink(address) as sink, sink.subscribe("bench/**") as stream:
        pipe.send("ready")
        batches = stream.batches()
        while task := pipe.recv():
            seen, end = task[0], sum(task)
            while seen < end:
                batch = next(batches)
                count = len(batch.frames)
                for series in batch.values():
                    numbers = series.values.reshape(count, -1)[:, 0]
                    assert np.array_equal(numbers, np.arange(seen, seen + count))
                seen += count
            pipe.send(seen)
