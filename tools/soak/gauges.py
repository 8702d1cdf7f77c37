"""What is measured of the server."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Gauge(NamedTuple):
    name: str
    allowance: float  # for growth that means nothing, such as a pool that takes one more thread
    read: Callable[[Path, Path], float]  # from the process's folder in /proc, and the data folder


def _status(process: Path, *fields: str) -> int:
    lines = (line.split() for line in (process / "status").read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in fields)


GAUGES = [
    # Anonymous memory: the archive's mapped pages are the kernel's to keep or drop.
    Gauge("memory MiB", 4, lambda process, data: _status(process, "RssAnon", "VmSwap") / 1024),
    Gauge("descriptors", 3, lambda process, data: len(list((process / "fd").iterdir()))),
    Gauge("threads", 2, lambda process, data: _status(process, "Threads")),
    Gauge("archive MiB", 1, lambda process, data: (data / "data.mdb").stat().st_size / 2**20),
]


def read_gauges(pid: int, data: Path) -> list[float]:
    return [gauge.read(Path(f"/proc/{pid}"), data) for gauge in GAUGES]
