"""The crash harness passes the real server, and fails one with a planted fault."""

import os
import re
import subprocess
import sys
import tempfile

import pytest

from tools.children import ROOT
from tools.crash.plan import Moment, Trouble, make_plan
from tools.crash.plants import PLANTS, SOURCE_PLANTS

# For each plant, the moment of the kills that bring it out, and what the harness must say.
CATCHES = {
    "early-ack": ("before-commit", "acknowledged frames were lost"),
    "forgotten-sequence": ("after-commit", "frames were stored twice"),
    "hidden-loss": ("random", "a loss was hidden"),
    "greedy-resize": ("random", "a ring dropped too much"),
}
# Each plant in the sources harms one ring, so those of different rings share a run.
SOURCE_CATCHES = [
    {
        "hollow-spool": "spooled frames were lost: .* 'spooled'",
        "held-clock": "stamps piled up or went back: .* 'stepping'",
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


def test_the_server_keeps_its_promises_when_killed_at_every_moment():
    # Not in `tmp_path`, which may be in memory. On a disk, a commit lasts long enough to be hit.
    result = crash(tempfile.gettempdir(), "--kills", "10", "--seed", "1")
    assert result.returncode == 0, result.stdout
    assert "server kills: 10 " in result.stdout
    assert [moment for moment in Moment if f" {moment}" not in result.stdout] == []


@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_fault_is_caught_and_named(tmp_path, plant):
    moment, message = CATCHES[plant]
    result = crash(tmp_path, "--kills", "2", "--moments", moment, "--plant", plant)
    assert result.returncode == 1, result.stdout
    assert f"FAULT: {message}" in result.stdout


@pytest.mark.parametrize("catches", SOURCE_CATCHES, ids=",".join)
def test_faults_planted_in_the_sources_are_caught_and_named(tmp_path, catches):
    result = crash(tmp_path, "--kills", "1", "--moments", "random", "--plant", ",".join(catches))
    assert result.returncode == 1, result.stdout
    for message in catches.values():
        assert re.search(f"FAULT: {message}", result.stdout), result.stdout


def test_every_plant_in_the_sources_is_tried():
    assert {plant for catches in SOURCE_CATCHES for plant in catches} == SOURCE_PLANTS.keys()


def test_the_seed_fixes_the_plan():
    first, again, other = (make_plan(seed, 20, list(Moment)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("kills", [1, 2, 3, 10])
def test_a_short_plan_has_every_trouble(kills):
    plan = make_plan(1, kills, [Moment.RANDOM])
    assert {blow.trouble for round_ in plan for blow in round_.blows} == set(Trouble)
