"""Resizes one ring at random, and lists all: `python -m tools.crash.resizer ADDRESS SEED`."""

import random
import sys
from functools import partial

import rbnb
from rbnb.client.admin import resize_ring
from rbnb.model.limits import LimitsRequest
from tools.children import stop_order
from tools.crash import journal
from tools.crash.journal import Listed, Resized
from tools.crash.patience import patiently
from tools.crash.rings import RESIZED, RINGS

_SIZES = [1, 2, 5, 12, 30, 60, 120, 400]


def main(address: str, seed: str) -> None:
    stop, dice = stop_order(), random.Random(f"{seed} resizer")
    archive = RINGS[RESIZED].archive
    with rbnb.Sink(address) as sink:
        while not stop.wait(dice.uniform(0, 0.4)):
            infos = patiently(sink.sources)
            for info in infos:
                journal.write(Listed(info.name, info.frames.start, info.frames.stop))
            archive = dice.choice([size for size in _SIZES if size != archive])
            wish = LimitsRequest(cache=dice.choice([0, 1, 20, 500]), archive=archive)
            info = patiently(partial(resize_ring, address, RESIZED, wish))
            journal.write(Resized(archive))
            journal.write(Listed(info.name, info.frames.start, info.frames.stop))


if __name__ == "__main__":
    main(*sys.argv[1:])
