"""The crash harness passes the real server, and fails one with a planted bug."""

import os
import re
import subprocess
import sys
import tempfile

import pytest

from tools.children import ROOT
from tools.crash.injection.planted_bugs import SERVER_BUGS, SOURCE_BUGS
from tools.crash.plan import CrashPoint, FailureKind, make_plan

# For each bug, the crash point that brings it out, and what the harness must say.
EXPECTED_FAULTS = {
    "early-ack": ("before-commit", "acknowledged frames were lost"),
    "forgotten-sequence": ("after-commit", "frames were stored twice"),
    "hidden-loss": ("random", "a loss was hidden"),
    "greedy-resize": ("random", "a ring dropped too much"),
    "torn-replace": ("after-replace", "a request differs from a sorted list"),
    "lossy-copy": (
        "consolidate",
        "a request differs from a sorted list|the corrected ring has lost",
    ),
}
# Each bug in the sources harms one ring, so those of different rings share a run.
EXPECTED_SOURCE_FAULTS = [
    {
        "hollow-spool": "spooled frames were lost: .* 'spooled'",
        "held-clock": "stamps lost their spacing: .* 'stepping'",
    },
    {
        "renamed-session": "frames were stored twice.* 'spooled'",
        "late-spool": "frames were not on disk within a second: .* 'roaming'",
        "trusted-clock": "a stamp is not the true time: .* 'stepping'",
    },
]


def crash(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "tools.crash", *arguments],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        timeout=110,
    )


def test_the_server_keeps_its_promises_when_killed_at_every_crash_point():
    # Not in `tmp_path`, which may be in memory. On a disk, a commit lasts long enough to be hit.
    result = crash(tempfile.gettempdir(), "--kills", "14", "--seed", "1")
    assert result.returncode == 0, result.stdout
    assert "server kills: 14 " in result.stdout
    assert [point for point in CrashPoint if f" {point}" not in result.stdout] == []


@pytest.mark.parametrize("bug", SERVER_BUGS)
def test_a_planted_bug_is_caught_and_named(tmp_path, bug):
    point, message = EXPECTED_FAULTS[bug]
    result = crash(tmp_path, "--kills", "2", "--crash-points", point, "--plant", bug)
    assert result.returncode == 1, result.stdout
    assert re.search(f"FAULT: ({message})", result.stdout), result.stdout


@pytest.mark.parametrize("catches", EXPECTED_SOURCE_FAULTS, ids=",".join)
def test_bugs_planted_in_the_sources_are_caught_and_named(tmp_path, catches):
    result = crash(
        tmp_path, "--kills", "1", "--crash-points", "random", "--plant", ",".join(catches)
    )
    assert result.returncode == 1, result.stdout
    for message in catches.values():
        assert re.search(f"FAULT: {message}", result.stdout), result.stdout


def test_an_archive_of_format_1_loses_nothing_and_does_not_grow_while_it_is_upgraded():
    result = crash(tempfile.gettempdir(), "--setup", "upgrade", "--kills", "9")
    assert result.returncode == 0, result.stdout
    assert re.search(r"[3-9] hit an archive that still had version 1", result.stdout)
    assert re.search(r"\d compress,", result.stdout), result.stdout


def test_a_second_copy_during_an_upgrade_is_caught(tmp_path):
    result = crash(tmp_path, "--setup", "upgrade", "--kills", "1", "--plant", "second-copy")
    assert result.returncode == 1, result.stdout
    assert "FAULT: the file has grown" in result.stdout


def test_every_bug_in_the_sources_is_tried():
    assert {bug for catches in EXPECTED_SOURCE_FAULTS for bug in catches} == SOURCE_BUGS.keys()


def test_the_seed_fixes_the_plan():
    first, again, other = (make_plan(seed, 20, list(CrashPoint)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("kills", [1, 2, 3, 10])
def test_a_short_plan_has_every_kind_of_failure(kills):
    plan = make_plan(1, kills, [CrashPoint.RANDOM])
    assert {failure.kind for round_ in plan for failure in round_.failures} == set(FailureKind)
