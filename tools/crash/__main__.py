"""Kill rbnb's servers, mirrors and clients at random, and check that it keeps its promises."""

import argparse
import sys
import time
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import rbnb
from tools.children import Stuck
from tools.crash.cluster import plan as cluster_plan
from tools.crash.cluster.storm import ClusterStorm
from tools.crash.cluster.verdict import ClusterVerdict
from tools.crash.evidence import Evidence
from tools.crash.mirror import plan as mirror_plan
from tools.crash.mirror.storm import MirrorStorm
from tools.crash.mirror.verdict import MirrorVerdict
from tools.crash.plan import Moment, make_plan
from tools.crash.plants import CLUSTER_PLANTS, MIRROR_PLANTS, PLANTS, SOURCE_PLANTS
from tools.crash.rig import Rig
from tools.crash.storm import Storm
from tools.crash.tally import Tally
from tools.crash.verdict import Verdict, condensed
from tools.workspace import run_in_folder


def _server(options: argparse.Namespace, folder: Path, evidence: Evidence) -> Tally:
    plan = make_plan(options.seed, options.kills, options.moments or list(Moment))
    with Rig(folder, options.seed, options.plant, evidence) as rig:
        Storm(rig, evidence).run(plan)
    return Verdict(evidence, plan)


def _mirror(options: argparse.Namespace, folder: Path, evidence: Evidence) -> Tally:
    plan = mirror_plan.make_plan(options.seed, options.kills, options.blows)
    with MirrorStorm(folder, options.seed, options.plant, evidence) as storm:
        storm.run(plan)
    return MirrorVerdict(evidence, plan, storm.reported)


def _cluster(options: argparse.Namespace, folder: Path, evidence: Evidence) -> Tally:
    plan = cluster_plan.make_plan(options.seed, options.kills, options.blows)
    with ClusterStorm(folder, options.seed, options.plant, evidence) as storm:
        storm.run(plan)
    return ClusterVerdict(evidence, storm.spans, storm.purged)


_RUNS = {"server": _server, "mirror": _mirror, "cluster": _cluster}
_PLANTS: dict[str, Collection[str]] = {
    "server": [*PLANTS, *SOURCE_PLANTS],
    "mirror": MIRROR_PLANTS,
    "cluster": CLUSTER_PLANTS,
}
_BLOWS: dict[str, list[str]] = {
    "server": [],
    "mirror": [*mirror_plan.Kind],
    "cluster": [*cluster_plan.Kind],
}


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    began, evidence = time.monotonic(), Evidence()
    try:
        verdict = _RUNS[options.setup](options, folder, evidence)
    except (Stuck, rbnb.Error) as error:
        stopped = f"the run broke off after {evidence.kills.total()} kills: {error}"
        return condensed([*evidence.faults, stopped])
    faults = condensed([*evidence.faults, *verdict.faults()])
    planted = f", with {options.plant} planted" if options.plant else ""
    print(f"seed {options.seed}{planted}: {time.monotonic() - began:.0f} s")
    print(*verdict.report(), sep="\n")
    return faults


def _parse() -> argparse.Namespace:
    def listed(table: Mapping[str, Collection[str]]) -> str:
        return "; ".join(f"{', '.join(each)} for a {key}" for key, each in table.items() if each)

    parser = argparse.ArgumentParser(prog="python -m tools.crash", description=__doc__)
    parser.add_argument("--setup", choices=_RUNS, default="server")
    parser.add_argument("--kills", type=int, default=10, help="or pauses; 10 has every kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--plant",
        default="",
        help=f"a fault for it to catch: {listed(_PLANTS)}; join those for sources with commas",
    )
    parser.add_argument(
        "--moments",
        nargs="+",
        type=Moment,
        choices=list(Moment),
        metavar="MOMENT",
        help=f"kill one server only at these: {', '.join(Moment)}",
    )
    parser.add_argument("--blows", nargs="+", metavar="BLOW", help=f"only these: {listed(_BLOWS)}")
    options = parser.parse_args()
    setup = options.setup
    if options.kills < 1:
        parser.error("--kills must be 1 or more")
    in_sources = setup == "server" and {*options.plant.split(",")} <= SOURCE_PLANTS.keys()
    if options.plant and options.plant not in _PLANTS[setup] and not in_sources:
        parser.error(f"--plant takes {listed(_PLANTS)}")
    if not {*(options.blows or ())} <= {*_BLOWS[setup]}:
        parser.error(f"--blows takes {listed(_BLOWS)}")
    if options.moments and setup != "server":
        parser.error(f"--moments is for one server: a {setup} takes --blows")
    options.blows = options.blows or _BLOWS[setup]
    return options


if __name__ == "__main__":
    sys.exit(run_in_folder("crash", partial(run, _parse())))
