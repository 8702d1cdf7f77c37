"""Resizes one ring at random, and lists all rings in between. Arguments: `ADDRESS SEED`."""

import random
import sys
from functools import partial

import rbnb
from tools.administration import resize_ring
from tools.children import stop_event
from tools.crash import journal
from tools.crash.journal import Listed, Resized
from tools.crash.processes.retry import retry_until_available
from tools.crash.workload import RESIZED, RINGS

_SIZES = [1, 2, 5, 12, 30, 60, 120, 400]


def main(address: str, seed: str) -> None:
    stop, rng = stop_event(), random.Random(f"{seed} resizer")
    archive = RINGS[RESIZED].archive
    with rbnb.Sink(address) as sink:
        while not stop.wait(rng.uniform(0, 0.4)):
            infos = retry_until_available(sink.sources)
            for info in (each for each in infos if each.name in RINGS):
                journal.write(Listed(info.name, info.frames.start, info.frames.stop))
            archive = rng.choice([size for size in _SIZES if size != archive])
            wish = {"cache": rng.choice([0, 1, 20, 500]), "archive": archive}
            info = retry_until_available(partial(resize_ring, address, RESIZED, **wish))
            journal.write(Resized(archive))
            journal.write(Listed(info.name, info.frames.start, info.frames.stop))


if __name__ == "__main__":
    main(*sys.argv[1:])
