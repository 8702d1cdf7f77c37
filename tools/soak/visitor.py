"""A client that keeps coming back: `python -m tools.soak.visitor ADDRESS ROLE SEED`.

Each visit has a connection of its own, and ends with a line that counts what it wrote or read.
"""

import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import rbnb
from tools.children import stop_order, tell

# Each ring wraps every few seconds, and between them they use every kind of limit.
RINGS: dict[str, dict[str, Any]] = {
    "small": {"archive": 10_000},
    "bulk": {"max_bytes": "32MiB", "cache": 20},
    "aging": {"max_age": "5s"},
    "memory": {"archive": 0, "cache": 2_000},
}


def _write(ring: str, address: str, dice: random.Random) -> int:
    count = 0
    with rbnb.Source(ring, address, takeover=True, **RINGS[ring]) as source:
        for _ in _ticks(dice.uniform(0.5, 4)):
            if ring == "bulk":
                sound = np.ones((dice.randrange(1_000, 40_000), 2), "float32")
                # Slower than its rate, so that the run never gets ahead of the next visit's.
                source.flush({"sound": sound}, rate=2_000_000)
                count += 1
                continue
            for _ in range(100 if ring == "small" else 20):
                frame: dict[str, Any] = {"x": dice.random(), "y": dice.random()}
                if ring != "small":
                    frame["note"] = "n" * dice.randrange(400)
                source.flush(frame)
                count += 1
    return count


def _subscribe(address: str, dice: random.Random) -> int:
    start = dice.choice(["now", "oldest"])
    with rbnb.Sink(address) as sink:
        return _read(sink.subscribe(_pattern(dice), start=start, on_overrun="skip"), dice)


def _monitor(address: str, dice: random.Random) -> int:
    with rbnb.Sink(address) as sink:
        return _read(sink.monitor(_pattern(dice)), dice)


def _read(stream: rbnb.Stream, dice: random.Random) -> int:
    """Few frames at a time, so that it falls behind, and leaves with frames under way."""
    return sum(bool(stream.get(0)) for _ in _ticks(dice.uniform(0.1, 3)) for _ in range(20))


def _request(address: str, dice: random.Random) -> int:
    count = 0
    with rbnb.Sink(address) as sink, suppress(rbnb.Overrun):
        sink.channels()
        count += sum(map(len, sink.request(_pattern(dice), last=dice.uniform(0, 1)).values()))
        # It leaves in the middle of this answer.
        next(sink.request_chunks(_pattern(dice), reference="oldest", duration="inf"))
    time.sleep(dice.uniform(0, 0.5))
    return count


def _pattern(dice: random.Random) -> str:
    return dice.choice(["**", "*/x", *(f"{ring}/**" for ring in RINGS)])


def _ticks(seconds: float) -> Iterator[None]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield
        time.sleep(0.04)


ROLES: dict[str, Callable[[str, random.Random], int]] = {
    **{ring: partial(_write, ring) for ring in RINGS},
    "subscriber": _subscribe,
    "monitor": _monitor,
    "requester": _request,
}


def main(address: str, role: str, seed: str) -> None:
    stop, dice = stop_order(), random.Random(seed)
    while not stop.is_set():
        tell(str(ROLES[role](address, dice)))


if __name__ == "__main__":
    main(*sys.argv[1:])
