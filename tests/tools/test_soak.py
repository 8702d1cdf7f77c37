"""The soak's rule on made-up readings, and a few seconds of the soak itself."""

import os
import random
import subprocess
import sys

import pytest

from tools.children import ROOT
from tools.soak.checks import GAUGES, HEADING, Measurement, faults, trend
from tools.soak.clients import RINGS, ROLES


def series(shape):
    """`shape` maps the share of the run that has passed to a reading."""
    rng = random.Random(0)
    return [shape(step / 300) + rng.uniform(-5, 5) for step in range(300)]


FLAT = {
    "level": lambda t: 100,
    "warms up": lambda t: min(500 * t, 100),
    "swings": lambda t: 100 + 30 * (t * 30 % 1),
    "ends in a spike": lambda t: 400 if t > 0.97 else 100,
    "falls": lambda t: 200 - 100 * t,
}
GROWING = {
    "leaks slowly": lambda t: 100 + 20 * t,
    "leaks under swings": lambda t: 100 + 30 * (t * 30 % 1) + 30 * t,
    "steps up": lambda t: 120 if t > 0.6 else 100,
    "leaks late": lambda t: 100 + max(t - 0.7, 0) * 100,
    "leaks after a peak in the warm-up": lambda t: 400 if t < 0.2 else 100 + 20 * t,
}


@pytest.mark.parametrize("name", [*FLAT, *GROWING])
def test_the_rule_tells_growth_from_noise(name):
    assert trend(series((FLAT | GROWING)[name]), allowance=4).flat == (name in FLAT)


def test_a_small_count_may_grow_by_its_allowance():
    assert trend([14] * 50 + [16] * 50, allowance=2).flat
    assert not trend([14] * 50 + [17] * 50, allowance=2).flat


def test_too_few_readings_give_no_verdict():
    with pytest.raises(ValueError, match="too few"):
        trend([1, 1], allowance=0)


def faults_of(*, leak=0, speed=100, visits=1):
    measurements = [
        Measurement(
            step,
            [50 + leak * step * (gauge.name == "descriptors") for gauge in GAUGES],
            dict.fromkeys(RINGS, range(speed * step, speed * step + 100)),
        )
        for step in range(40)
    ]
    return list(faults(measurements, dict.fromkeys(ROLES, visits)))


def test_a_soak_fails_if_a_gauge_grows_or_the_server_was_idle():
    assert faults_of() == []
    assert faults_of(leak=1) == ["descriptors grew from 64.5 to 84.5"]
    assert [" wrapped 2 times" in fault for fault in faults_of(speed=10)] == [True] * len(RINGS)
    assert ["no visit" in fault for fault in faults_of(visits=0)] == [True] * len(ROLES)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_short_soak_runs_to_its_end_and_gives_a_verdict(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tools.soak", "--minutes", "0.05"],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
        timeout=110,
    )
    assert result.stderr == ""
    lines = result.stdout.splitlines()
    assert lines[0] == HEADING, result.stdout
    assert min(map(float, lines[20].split())) > 0, "every gauge reads something"
    assert "wraps after the warm-up: small " in result.stdout
    # So short a run usually fails, since its rings wrap too seldom.
    assert result.returncode == ("FAULT: " in result.stdout)
    assert "logged an exception" not in result.stdout
