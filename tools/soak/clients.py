"""The clients of a soak, and the pool that keeps them running.

Each client is a process: `python -m tools.soak.clients ADDRESS ROLE SEED`. It makes one visit after
another: it connects, writes or reads for a few seconds, disconnects, and prints how much it wrote
or read.
"""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

import rbnb
from tools.children import Child, RunAborted, stop_event, write_line

# Each ring wraps every few seconds, and between them they use every kind of limit.
RINGS: dict[str, dict[str, Any]] = {
    "small": {"archive": 10_000},
    "bulk": {"max_bytes": "32MiB", "cache": 20},
    "aging": {"max_age": "5s"},
    "memory": {"archive": 0, "cache": 2_000},
}


def _write(ring: str, address: str, rng: random.Random) -> int:
    count = 0
    with rbnb.Source(ring, address, takeover=True, **RINGS[ring]) as source:
        for _ in _ticks(rng.uniform(0.5, 4)):
            if ring == "bulk":
                sound = np.ones((rng.randrange(1_000, 40_000), 2), "float32")
                # Slower than its rate, so that the run never gets ahead of the next visit's.
                source.flush({"sound": sound}, rate=2_000_000)
                count += 1
                continue
            for _ in range(100 if ring == "small" else 20):
                frame: dict[str, Any] = {"x": rng.random(), "y": rng.random()}
                if ring != "small":
                    frame["note"] = "n" * rng.randrange(400)
                source.flush(frame)
                count += 1
    return count


def _subscribe(address: str, rng: random.Random) -> int:
    start = rng.choice(["now", "oldest"])
    with rbnb.Sink(address) as sink:
        return _read(sink.subscribe(_pattern(rng), start=start, on_overrun="skip"), rng)


def _monitor(address: str, rng: random.Random) -> int:
    with rbnb.Sink(address) as sink:
        return _read(sink.monitor(_pattern(rng)), rng)


def _read(stream: rbnb.Stream, rng: random.Random) -> int:
    """Read few frames at a time, so that the stream falls behind and ends with some in flight."""
    return sum(bool(stream.get(0)) for _ in _ticks(rng.uniform(0.1, 3)) for _ in range(20))


def _request(address: str, rng: random.Random) -> int:
    count = 0
    with rbnb.Sink(address) as sink, suppress(rbnb.Overrun):
        sink.channels()
        count += sum(map(len, sink.request(_pattern(rng), last=rng.uniform(0, 1)).values()))
        # Disconnect in the middle of this answer.
        next(sink.request_chunks(_pattern(rng), reference="oldest", duration="inf"))
    time.sleep(rng.uniform(0, 0.5))
    return count


def _pattern(rng: random.Random) -> str:
    return rng.choice(["**", "*/x", *(f"{ring}/**" for ring in RINGS)])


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


_PROCESS_ROLES = [*ROLES, "subscriber"]


class ClientPool:
    """The client processes. Their number stays the same, so the load on the server does too."""

    def __init__(self, folder: Path, address: str, seed: int) -> None:
        self._folder = folder
        self._address = address
        self._rng = random.Random(seed)
        self._launches = 0
        self.kills = 0
        self.visits = Counter[str]()  # by role, those that wrote or read anything
        self._children = [self._launch(role) for role in _PROCESS_ROLES]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.kill()

    def watch(self) -> None:
        """Count the finished visits, and abort the run if a client has failed."""
        for role, child in zip(_PROCESS_ROLES, self._children, strict=True):
            self._count(role, child)
            if child.ended:
                raise RunAborted(f"a client failed: {child.exit_message()}")

    def at_work(self) -> bool:
        """Return True once every role has had a visit that wrote or read anything."""
        self.watch()
        return all(self.visits[role] for role in ROLES)

    def kill_one(self) -> None:
        """Kill a client at random, and start another in the same role."""
        index = self._rng.randrange(len(_PROCESS_ROLES))
        self._children[index].kill()
        self._count(_PROCESS_ROLES[index], self._children[index])
        self._children[index] = self._launch(_PROCESS_ROLES[index])
        self.kills += 1

    def _count(self, role: str, child: Child) -> None:
        self.visits[role] += sum(int(line) > 0 for line in child.lines())

    def _launch(self, role: str) -> Child:
        self._launches += 1
        stem = self._folder / f"{role}-{self._launches}"
        return Child(stem, "tools.soak.clients", self._address, role, self._rng.random())


def main(address: str, role: str, seed: str) -> None:
    stop, rng = stop_event(), random.Random(seed)
    while not stop.is_set():
        write_line(str(ROLES[role](address, rng)))


if __name__ == "__main__":
    main(*sys.argv[1:])
