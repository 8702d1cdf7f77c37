"""`--setup upgrade`: a server keeps dying as it upgrades and compresses an archive of format 1.

After each kill, a copy of the file must pass `rbnb archive check` and give every sample. The file
may grow by a few steps of compression, but not by a second copy. Once all is compressed, the run
starts again from the old archive.
"""

import os
import random
import shutil
import subprocess
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

import rbnb
from rbnb.store import check_archive
from rbnb.store.archive import keys
from rbnb.store.archive.environment import DATA, open_read_only
from tools.children import ROOT, TIMEOUT_SECONDS, RunAborted
from tools.crash.checks.checker import Checker, format_counts
from tools.crash.journal import Compacted, Reached
from tools.crash.observations import SERVER, Observations
from tools.crash.plan import CrashPoint, shuffled_cycle
from tools.crash.processes import old_archive
from tools.crash.processes.old_archive import HELD, OLD_RINGS, frames
from tools.crash.supervisor import Supervisor

# LMDB reuses a freed page only two commits later. A second copy would add about a half.
_MAX_GROWTH = 0.2
_IN_A_COMMIT = CrashPoint.BEFORE_COMMIT, CrashPoint.IN_COMMIT, CrashPoint.AFTER_COMMIT


class UpgradeScenario(Supervisor):
    """Runs one server with no clients. The rbnb in the folder `release` writes the archive."""

    def __init__(
        self, folder: Path, seed: int, bug: str, observed: Observations, release: Path | None
    ) -> None:
        super().__init__(folder, seed, (), observed)
        self.versions = Counter[str]()  # how many kills were made at a start on each version
        self.sizes: list[int] = []  # of the old file, and then after each kill
        self.finished = 0  # how often compression has caught up
        self._server = self.add_host(SERVER, "tools.crash.processes.server", bug)
        self._old, self._data, self._copy = (folder / name for name in ("old", SERVER, "copy"))
        self._release = release
        self._expected = [_expected(ring) for ring in OLD_RINGS]
        self._compressed: set[str] = set()  # the rings that have caught up

    def run(self, kills: int) -> None:
        self._write_old_archive()
        rng = random.Random(self.seed)
        upgrading = cycle([CrashPoint.START, *_IN_A_COMMIT])
        compressing = shuffled_cycle(rng, [*_IN_A_COMMIT, CrashPoint.COMPRESS, CrashPoint.COMPRESS])
        while self.observed.kills.total() < kills:
            version = _version(self._data)
            point = next(upgrading if version == "1" else compressing)
            if self._serve(point, 0 if version == "1" else rng.randrange(3), rng):
                self.observed.kills[point] += 1
                self.versions[version] += 1
            self._verify(f"after kill {self.observed.kills.total()}")
            if len(self._compressed) == len(OLD_RINGS):
                self._start_again()
        self._serve(CrashPoint.RANDOM, 0, rng)
        self._verify("in the end")
        self.finished += 1

    def _write_old_archive(self) -> None:
        path = str(self._release or ROOT)
        command = [sys.executable, "-P", old_archive.__file__, str(self._old)]
        command += [path] if self._release else []
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=False)
        if done.returncode or _version(self._old) != "1":
            raise RunAborted(f"the rbnb in {path} has written no archive of format 1")
        self.sizes.append((self._old / DATA).stat().st_size)
        _copy_archive(self._old, self._data)

    def _start_again(self) -> None:
        _copy_archive(self._old, self._data)
        self._compressed.clear()
        self.finished += 1

    def _serve(self, point: CrashPoint, skip: int, rng: random.Random) -> bool:
        """Run a server until it dies at this point or has caught up. Return whether it died."""
        host, records = self._server, self.observed.journals.setdefault(SERVER, [])
        before = len(records)

        def has_caught_up() -> bool:
            steps = (each for each in records[before:] if isinstance(each, Compacted))
            self._compressed |= {each.ring for each in steps if not each.backlog}
            return len(self._compressed) == len(OLD_RINGS)

        from_inside = point not in (CrashPoint.START, CrashPoint.RANDOM)
        host.start(f"{point} {skip}" if from_inside else "")
        host.up = False
        if point is CrashPoint.START:
            time.sleep(rng.uniform(0, 0.03))
        else:
            self.until(lambda: host.child.ended or has_caught_up(), "compression to catch up")
        host.kill()
        self.collect()
        self.check_log(host.child)
        has_caught_up()
        return point is CrashPoint.START or Reached(point) in records[before:]

    def _verify(self, when: str) -> None:
        """Check a copy of the file, so that the next server finds it as the kill has left it."""
        faults = self.observed.faults
        self.sizes.append(size := (self._data / DATA).stat().st_size)
        if size > self.sizes[0] * (1 + _MAX_GROWTH):
            faults.append(f"the file has grown: from {self.sizes[0]:,} to {size:,} bytes {when}")
        _copy_archive(self._data, self._copy)
        faults += [
            f"the archive is damaged: {when}, {p}" for p in check_archive(self._copy).problems
        ]
        with rbnb.Server(self._copy, compress=False) as server, rbnb.Sink(server) as sink:
            for expected in self._expected:
                faults += (
                    f"old samples were lost: {each} {when}" for each in _lost(sink, expected)
                )


def _expected(ring: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the times and the values that each channel of an old ring holds."""
    held, times = [*frames(ring)][-HELD[ring] :], []
    for _, timing in held:
        if rate := timing.get("rate"):
            times.append(
                (timing["time"] * 10**9 + np.arange(rate) * 10**9 // rate).astype("M8[ns]")
            )
        else:
            times.append(timing["times"])
    return {
        f"{ring}/{name}": (np.concatenate(times), np.concatenate([own[name] for own, _ in held]))
        for name in held[0][0]
    }


def _lost(sink: rbnb.Sink, expected: dict[str, tuple[np.ndarray, np.ndarray]]) -> Iterator[str]:
    for name, (times, values) in expected.items():
        with warnings.catch_warnings(action="ignore", category=rbnb.DataWarning):
            series = sink.request(name, last="inf", timeout=TIMEOUT_SECONDS)[name]
            overview = sink.overview(name, last="inf", points=300, timeout=TIMEOUT_SECONDS)[name]
        if not (np.array_equal(series.times, times) and np.array_equal(series.values, values)):
            yield f"a request for {name!r} differs"
        starts = times.searchsorted(overview.times)
        counts = np.diff(starts, append=len(times))
        highest = np.maximum.reduceat(values, starts[counts > 0])
        if (counts != overview.count.T).any() or (overview.max[counts > 0] != highest).any():
            yield f"an overview of {name!r} differs"


def _version(folder: Path) -> str:
    with open_read_only(folder) as archive, archive.begin() as transaction:
        return bytes(transaction.get(keys.VERSION) or b"").decode()


def _copy_archive(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    shutil.copyfile(source / DATA, target / DATA)


class UpgradeChecker(Checker):
    """The scenario has made its checks as it went, so this only reports."""

    def __init__(self, observed: Observations, scenario: UpgradeScenario) -> None:
        super().__init__(observed, (), ())
        self._scenario = scenario

    def report(self) -> Iterator[str]:
        kills, scenario = self._observed.kills, self._scenario
        yield f"server kills: {kills.total()} ({format_counts(sorted(kills.items()))})"
        yield f"of these, {scenario.versions['1']} hit an archive that still had version 1"
        yield f"archives that were upgraded and compressed in full: {scenario.finished}"
        old, largest = scenario.sizes[0], max(scenario.sizes)
        yield f"the file had {old / 1e6:.1f} MB, and grew to at most {largest / 1e6:.1f} MB"

    def _coverage(self) -> dict[str, object]:
        return {}
