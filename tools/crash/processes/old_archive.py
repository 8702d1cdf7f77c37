"""Writes the archive that `--setup upgrade` starts from. Arguments: `DATA [RELEASED]`.

With a second argument, the rbnb that it imports is a release that writes format 1. So this file
imports nothing else of the tools. Without it, the blocks are written raw and the version is set
back, which gives the same records.
"""

import sys
from collections.abc import Iterator
from typing import Any

import lmdb
import numpy as np

import rbnb

SOUND, TABLE = OLD_RINGS = "sound", "table"
_FRAMES, _ROWS = 96, 10_000
HELD = {SOUND: _FRAMES, TABLE: _FRAMES - 5}  # so one ring has wrapped


def frames(ring: str) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield the values and the timing of each frame. They shrink to about half their size."""
    rng = np.random.default_rng(len(ring))
    for number in range(_FRAMES):
        if ring == SOUND:
            sound = rng.integers(-(2**15), 2**15, (4 * _ROWS, 2), "int32")
            yield {"stereo": sound}, {"rate": 4 * _ROWS, "time": number}
        else:
            rows = number * _ROWS + np.arange(_ROWS)
            columns = {"slow": np.round(np.sin(rows / 500), 2), "noise": rng.random(_ROWS)}
            yield columns, {"times": (rows * 1000 + rng.integers(0, 999, _ROWS)).astype("M8[us]")}


def main(data: str, released: str = "") -> None:
    options: dict[str, Any] = {} if released else {"compress": False}
    with rbnb.Server(data, **options) as server:
        for ring in OLD_RINGS:
            with rbnb.Source(ring, server, archive=HELD[ring], cache=1) as source:
                for values, timing in frames(ring):
                    source.flush(values, **timing)
                    source.sync()
    if not released:
        with lmdb.open(data, map_size=1 << 30) as archive, archive.begin(write=True) as transaction:
            transaction.put(b"version", b"1")


if __name__ == "__main__":
    main(*sys.argv[1:])
