"""Kill rbnb's servers, mirrors and clients at random, and check that it keeps its promises."""

import argparse
import sys
import time
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import rbnb
from tools.children import RunAborted, run_in_folder
from tools.crash.checks.checker import Checker, condensed, report_corrections
from tools.crash.injection.planted_bugs import (
    CLUSTER_BUGS,
    MIRROR_BUGS,
    SERVER_BUGS,
    SOURCE_BUGS,
    UPGRADE_BUGS,
)
from tools.crash.observations import Observations
from tools.crash.plan import CrashPoint, make_plan
from tools.crash.scenarios import cluster, mirror
from tools.crash.scenarios.cluster import ClusterChecker, ClusterScenario
from tools.crash.scenarios.mirror import MirrorChecker, MirrorScenario
from tools.crash.scenarios.single_server import SingleServerChecker, SingleServerScenario
from tools.crash.scenarios.upgrade import UpgradeChecker, UpgradeScenario


def _server(options: argparse.Namespace, folder: Path, observed: Observations) -> Checker:
    plan = make_plan(options.seed, options.kills, options.crash_points)
    with SingleServerScenario(folder, options.seed, options.bug, observed) as scenario:
        scenario.run(plan)
    return SingleServerChecker(observed, plan)


def _mirror(options: argparse.Namespace, folder: Path, observed: Observations) -> Checker:
    plan = mirror.make_plan(options.seed, options.kills, options.failures, options.crash_points)
    with MirrorScenario(folder, options.seed, options.bug, observed) as scenario:
        scenario.run(plan)
    return MirrorChecker(observed, plan, scenario.reported)


def _cluster(options: argparse.Namespace, folder: Path, observed: Observations) -> Checker:
    plan = cluster.make_plan(options.seed, options.kills, options.failures, options.crash_points)
    with ClusterScenario(folder, options.seed, options.bug, observed) as scenario:
        scenario.run(plan)
    return ClusterChecker(observed, scenario.spans, scenario.purged)


def _upgrade(options: argparse.Namespace, folder: Path, observed: Observations) -> Checker:
    with UpgradeScenario(folder, options.seed, options.bug, observed, options.release) as scenario:
        scenario.run(options.kills)
    return UpgradeChecker(observed, scenario)


_SCENARIOS = {"server": _server, "mirror": _mirror, "cluster": _cluster, "upgrade": _upgrade}
_BUGS: dict[str, Collection[str]] = {
    "server": [*SERVER_BUGS, *SOURCE_BUGS],
    "mirror": MIRROR_BUGS,
    "cluster": CLUSTER_BUGS,
    "upgrade": UPGRADE_BUGS,
}
_POINTS: dict[str, Collection[str]] = {
    "server": [*CrashPoint],
    "mirror": mirror.CRASH_POINTS,
    "cluster": cluster.CRASH_POINTS,
    "upgrade": [],
}
_FAILURES: dict[str, list[str]] = {
    "server": [],
    "mirror": [*mirror.Kind],
    "cluster": [*cluster.Kind],
    "upgrade": [],
}


def run(options: argparse.Namespace, folder: Path) -> list[str]:
    """Run the chosen scenario in `folder`, print its report, and return the faults found."""
    began, observed = time.monotonic(), Observations()
    try:
        checker = _SCENARIOS[options.setup](options, folder, observed)
    except (RunAborted, rbnb.Error) as error:
        stopped = f"the run broke off after {observed.kills.total()} kills: {error}"
        return condensed([*observed.faults, stopped])
    faults = condensed([*observed.faults, *checker.faults()])
    planted = f", with {options.bug} planted" if options.bug else ""
    print(f"seed {options.seed}{planted}: {time.monotonic() - began:.0f} s")
    print(*checker.report(), sep="\n")
    if observed.steps.begun:
        print(*report_corrections(observed, options.seed), sep="\n")
    return faults


def _parse() -> argparse.Namespace:
    def listed(table: Mapping[str, Collection[str]]) -> str:
        return "; ".join(
            f"{', '.join(each)} for --setup {key}" for key, each in table.items() if each
        )

    parser = argparse.ArgumentParser(prog="python -m tools.crash", description=__doc__)
    parser.add_argument("--setup", choices=_SCENARIOS, default="server")
    parser.add_argument("--kills", type=int, default=14, help="kills or pauses; 14 has every kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--plant",
        dest="bug",
        default="",
        help=f"a bug to catch: {listed(_BUGS)}; join those for sources with commas",
    )
    parser.add_argument(
        "--crash-points",
        nargs="+",
        type=CrashPoint,
        choices=list(CrashPoint),
        metavar="POINT",
        help=f"kill a server only at these points: {listed(_POINTS)}",
    )
    parser.add_argument(
        "--failures", nargs="+", metavar="FAILURE", help=f"inject only these: {listed(_FAILURES)}"
    )
    parser.add_argument(
        "--release",
        type=Path,
        metavar="FOLDER",
        help="for an upgrade: a checkout of a release with format 1, to write the old archive",
    )
    options = parser.parse_args()
    setup = options.setup
    if options.kills < 1:
        parser.error("--kills must be 1 or more")
    in_sources = setup == "server" and {*options.bug.split(",")} <= SOURCE_BUGS.keys()
    if options.bug and options.bug not in _BUGS[setup] and not in_sources:
        parser.error(f"--plant takes {listed(_BUGS)}")
    if not {*(options.failures or ())} <= {*_FAILURES[setup]}:
        parser.error(f"--failures takes {listed(_FAILURES)}")
    if not {*(options.crash_points or ())} <= {*_POINTS[setup]}:
        parser.error(f"--crash-points takes {listed(_POINTS)}")
    if options.release and setup != "upgrade":
        parser.error("--release is for an upgrade")
    options.crash_points = options.crash_points or _POINTS[setup]
    options.failures = options.failures or _FAILURES[setup]
    return options


if __name__ == "__main__":
    sys.exit(run_in_folder("crash", partial(run, _parse())))
