"""Run an rbnb server under a steady load, and check that what it uses does not grow."""

import argparse
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import rbnb
from tools.children import PATIENCE_SECONDS, Child, Stuck, serve_arguments, until
from tools.soak import verdict
from tools.soak.crowd import Crowd
from tools.soak.gauges import read_gauges
from tools.soak.verdict import Reading
from tools.workspace import run_in_folder

_READING_SECONDS = 2
_ROWS = 20
_KILL_SECONDS = 2


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    data, readings = folder / "data", list[Reading]()
    server = Child(folder / "server", "rbnb", *serve_arguments(data))
    with ExitStack() as stack:
        stack.callback(server.kill)
        try:
            address = server.served_address()
            sink = stack.enter_context(rbnb.Sink(address))
            crowd = stack.enter_context(Crowd(folder, address, options.seed))
            until(crowd.at_work, "every kind of client to finish a visit")
            before = crowd.visits.copy()
            print(verdict.HEADING)
            duration = 60 * options.minutes
            per_row = math.ceil(duration / _READING_SECONDS / _ROWS)
            for seconds in _schedule(duration, per_row * _ROWS):
                if server.ended:
                    raise Stuck(server.obituary())
                crowd.watch()
                held = {info.name: info.frames for info in sink.sources(timeout=PATIENCE_SECONDS)}
                readings.append(Reading(seconds, read_gauges(server.process.pid, data), held))
                if seconds > _KILL_SECONDS * (crowd.kills + 1):
                    crowd.kill_one()
                if len(readings) % per_row == 0:
                    print(verdict.row(readings[-1]), flush=True)
        except (Stuck, rbnb.Error) as error:
            return [f"the run broke off: {error}"]
    visits = crowd.visits - before
    print(*verdict.summary(readings, visits), f"clients killed: {crowd.kills}", sep="\n")
    faults = list(verdict.faults(readings, visits))
    if "Traceback" in server.log.read_text(errors="replace"):
        faults.append(f"the server logged an exception: {server.log.name}")
    return faults


def _schedule(duration: float, count: int) -> Iterator[float]:
    """Wait for the time of each reading, and give the seconds since the start."""
    began = time.monotonic()
    for number in range(1, count + 1):
        time.sleep(max(began + duration * number / count - time.monotonic(), 0))
        yield time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error("--minutes must be more than 0")
    return run_in_folder("soak", partial(run, options))


if __name__ == "__main__":
    sys.exit(main())
