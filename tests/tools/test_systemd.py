"""The unit's wait for the clock, run against a stand-in for `timedatectl`."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.processes import need, until

UNIT = (Path(__file__).parents[2] / "tools/systemd/rbnb.service").read_text().replace("\\\n", " ")


def setting(key):
    return re.search(rf"^{key}=(.*)", UNIT, re.MULTILINE)[1]


@pytest.fixture
def start_waiting(tmp_path):
    need("/usr/bin/timeout")
    (tmp_path / setting("RuntimeDirectory")).mkdir()
    (tmp_path / "answer").write_text("NTPSynchronized=no\n")
    (tmp_path / "timedatectl").write_text("#!/bin/sh\ncat answer; touch asked\n")
    (tmp_path / "timedatectl").chmod(0o755)

    def start_waiting(seconds):
        line = setting("ExecStartPre").removeprefix("-").replace("%t", str(tmp_path))
        command = shlex.split(line.replace("timeout 60", f"timeout {seconds}"))
        path = f"{tmp_path}:{os.environ['PATH']}"
        return subprocess.Popen(command, cwd=tmp_path, env={"PATH": path})

    return start_waiting


def test_it_waits_until_the_clock_is_synchronised(start_waiting, tmp_path):
    with start_waiting(60) as waiting:
        until((tmp_path / "asked").exists)
        assert waiting.poll() is None
        (tmp_path / "answer").write_text("NTPSynchronized=yes\n")
    assert waiting.returncode == 0


def test_a_machine_that_never_gets_the_time_waits_once_and_starts(start_waiting):
    assert start_waiting(1).wait() == 124
    assert setting("ExecStartPre").startswith("-")  # so that failure does not stop the service
    assert start_waiting(60).wait() == 0
    assert "time-sync.target" not in setting("After")
