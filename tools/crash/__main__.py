"""Kill an rbnb server and its clients at random, and check that it keeps its promises."""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import rbnb
from tools.children import Stuck
from tools.crash.evidence import Evidence
from tools.crash.plan import Moment, make_plan
from tools.crash.plants import PLANTS
from tools.crash.rig import Rig
from tools.crash.storm import Storm
from tools.crash.verdict import Verdict, condensed
from tools.workspace import run_in_folder


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    began, evidence = time.monotonic(), Evidence()
    plan = make_plan(options.seed, options.kills, options.moments)
    try:
        with Rig(folder, options.seed, options.plant, evidence) as rig:
            Storm(rig, evidence).run(plan)
    except (Stuck, rbnb.Error) as error:
        stopped = f"the run broke off after {evidence.kills.total()} kills: {error}"
        return condensed([*evidence.faults, stopped])
    verdict = Verdict(evidence, plan)
    faults = condensed([*evidence.faults, *verdict.faults()])
    planted = f", with {options.plant} planted" if options.plant else ""
    print(f"seed {options.seed}{planted}: {time.monotonic() - began:.0f} s")
    print(*verdict.report(), sep="\n")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.crash", description=__doc__)
    parser.add_argument("--kills", type=int, default=10, help="of the server; 10 has every moment")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plant", choices=PLANTS, default="", help="a fault for it to catch")
    parser.add_argument(
        "--moments",
        nargs="+",
        type=Moment,
        choices=list(Moment),
        default=list(Moment),
        metavar="MOMENT",
        help=f"kill only at these: {', '.join(Moment)}",
    )
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be 1 or more")
    return run_in_folder("crash", partial(run, options))


if __name__ == "__main__":
    sys.exit(main())
