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
from tools.children import TIMEOUT_SECONDS, Child, RunAborted, run_in_folder, serve_arguments, until
from tools.soak import checks
from tools.soak.checks import Measurement, read_gauges
from tools.soak.clients import ClientPool

_MEASURE_SECONDS = 2
_ROWS = 20
_KILL_SECONDS = 2


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    data, measurements = folder / "data", list[Measurement]()
    server = Child(folder / "server", "rbnb", *serve_arguments(data))
    with ExitStack() as stack:
        stack.callback(server.kill)
        try:
            address = server.served_address()
            sink = stack.enter_context(rbnb.Sink(address))
            clients = stack.enter_context(ClientPool(folder, address, options.seed))
            until(clients.at_work, "every kind of client to finish a visit")
            before = clients.visits.copy()
            print(checks.HEADING)
            duration = 60 * options.minutes
            per_row = math.ceil(duration / _MEASURE_SECONDS / _ROWS)
            for seconds in _schedule(duration, per_row * _ROWS):
                if server.ended:
                    raise RunAborted(server.exit_message())
                clients.watch()
                held = {info.name: info.frames for info in sink.sources(timeout=TIMEOUT_SECONDS)}
                measurements.append(
                    Measurement(seconds, read_gauges(server.process.pid, data), held)
                )
                if seconds > _KILL_SECONDS * (clients.kills + 1):
                    clients.kill_one()
                if len(measurements) % per_row == 0:
                    print(checks.row(measurements[-1]), flush=True)
        except (RunAborted, rbnb.Error) as error:
            return [f"the run broke off: {error}"]
    visits = clients.visits - before
    print(*checks.summary(measurements, visits), f"clients killed: {clients.kills}", sep="\n")
    faults = list(checks.faults(measurements, visits))
    if "Traceback" in server.log.read_text(errors="replace"):
        faults.append(f"the server logged an exception: {server.log.name}")
    return faults


def _schedule(duration: float, count: int) -> Iterator[float]:
    """Sleep until each of `count` measurements is due, and yield the seconds since the start."""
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
