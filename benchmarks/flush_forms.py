"""The ways in which programs call `flush`, and the same frames as bytes for Redis and NATS."""

import random
import struct
from collections.abc import Callable
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

NAMES = [f"ai{number:02}" for number in range(32)]
_T0 = 1_700_000_000
_RATE = 48_000

_rng = random.Random(0)
_SUBSETS = [
    {name: _rng.random() for name in _rng.sample(NAMES, _rng.randint(1, 32))} for _ in range(4000)
]
_TABLE = np.random.default_rng(0).standard_normal((32, 8))
_TRACE = _TABLE[:, 0].copy()


class Form(NamedTuple):
    """One way to call `flush`."""

    title: str
    frames: Callable  # given `first` and `count`, yields each frame's data and options
    to_bytes: Callable  # turns a frame's data and options into a message for the other systems
    numbers: float  # in an average frame; the ring is checked against this afterwards


def _subsets(first, count):
    return ((frame, {}) for frame in islice(cycle(_SUBSETS), count))


def _table(first, count):
    options = {"channels": NAMES[:8], "rate": _RATE}
    return ((_TABLE, options) for _ in range(count))


def _with_times(first, count):
    values, steps = _TRACE[:10], np.arange(10) / 10_000
    for number in range(first, first + count):
        yield {"x": values}, {"times": steps + (_T0 + number / 1000)}


def _run(first, count):
    return (({"x": _TRACE}, {"rate": _RATE}) for _ in range(count))


def _runs_with_time(first, count):
    """Yield frames that each begin a new run, a little off from where the last one ended."""
    for number in range(first, first + count):
        yield {"x": _TRACE}, {"rate": 1000, "time": _T0 + number * 0.0321}


def _lists(first, count):
    values = _TRACE[:8].tolist()
    return (({"x": values}, {}) for _ in range(count))


def _mixture(first, count):
    """Yield a DAQ's array, a slow reading and now and then a text, as one program would."""
    table = {"channels": NAMES[:8], "rate": _RATE}
    turns = [(_TABLE, table), ({"temp": 21.5, "valve": True}, {})] * 4 + [({"note": "ok"}, {})]
    return islice(cycle(turns), count)


def _named_numbers(data, options):
    return ",".join(data).encode() + struct.pack(f"{len(data)}d", *data.values())


def _of_mixture(data, options):
    return data.tobytes() if options else repr(data).encode()


FORMS = {
    "subsets": Form(
        "Random subsets of 32 channels", _subsets, _named_numbers, np.mean([*map(len, _SUBSETS)])
    ),
    "table": Form(
        "A 32 x 8 array with `channels=` and `rate=`", _table, lambda data, _: data.tobytes(), 256
    ),
    "times": Form(
        "Ten samples with `times=`",
        _with_times,
        lambda data, options: options["times"].tobytes() + data["x"].tobytes(),
        10,
    ),
    "run": Form("32 samples with `rate=`", _run, lambda data, _: data["x"].tobytes(), 32),
    "runs": Form(
        "32 samples with `rate=` and `time=`",
        _runs_with_time,
        lambda data, options: struct.pack("d", options["time"]) + data["x"].tobytes(),
        32,
    ),
    "list": Form("A list as one sample", _lists, lambda data, _: struct.pack("8d", *data["x"]), 8),
    "mixture": Form("Arrays, readings and texts in turn", _mixture, _of_mixture, (4 * 258 + 1) / 9),
}
