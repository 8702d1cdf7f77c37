"""The commands that must work on Windows, as real processes. `make test-wine` runs them there."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np
import pytest

import rbnb.cli
from tests.plugins.plugin_process import HANDLERS, PluginProcess
from tests.processes import (
    RBNB,
    WINDOWS,
    ServerProcess,
    environment,
    run,
    terminate,
    until,
)

WHOLE = {"reference": "oldest", "duration": math.inf}
only_on_windows = pytest.mark.skipif(not WINDOWS, reason="make test-wine runs it")

# Bridges, agents and `plugin command` say that they need POSIX before they import these.
NEED_POSIX = (
    "rbnb.bridge.",
    "rbnb.jobs.agent.",
    "rbnb.plugins.command",
    "rbnb.system.child_process",
    "rbnb.system.pipes",
)
IMPORT_ALL_ELSE = f"""
import pkgutil, sys
import filelock, psutil, serial.tools.list_ports, uvloop  # on Windows, they take other ways
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"]))
import rbnb
for module in pkgutil.walk_packages(rbnb.__path__, "rbnb."):
    if not module.name.startswith((*{NEED_POSIX}, "rbnb.__main__")):
        __import__(module.name)
"""


@pytest.mark.skipif(WINDOWS, reason="it stands in for Windows")
def test_only_bridges_and_agents_import_what_windows_lacks(nowhere):
    result = run([sys.executable, "-c", IMPORT_ALL_ELSE], nowhere)
    assert result.returncode == 0, result.stderr


@only_on_windows
@pytest.mark.parametrize(
    "command",
    ["bridge source --to a/b -- x", "run README.md", "agent README.md", "plugin command x -- x"],
)
def test_what_needs_posix_says_so(nowhere, command):
    result = run([*RBNB, *command.split()], nowhere)
    assert result.returncode == 1 and result.stderr.endswith("on Windows, use WSL\n")


@only_on_windows
def test_a_server_takes_a_push_and_stops_cleanly(tmp_path):
    with ServerProcess(tmp_path / "data") as served:
        lines = '{"temp": 21.5, "door": "fermée"}\n{"temp": 22}\n'
        assert run([*RBNB, "push", "--source", "lab"], served.address, input=lines).returncode == 0
        assert (served.stop(), served.process.returncode) == ("", 0)
        served.start()
        exported = run([*RBNB, "export", "lab/door", "lab/temp"], served.address).stdout
        rows = [line.partition(",")[2] for line in exported.splitlines()]
        assert rows == ["lab/door,lab/temp", "fermée,21.5", ",22.0"]


@only_on_windows
def test_a_server_compresses_its_archive_and_reads_it_after_a_kill(tmp_path):
    samples = np.random.default_rng(0).integers(-9, 10, 2**20).cumsum()
    with ServerProcess(tmp_path / "data") as served:
        with rbnb.Source("lab", served.address) as source:
            for part in np.split(samples, 32):
                source.flush({"depth": part}, rate=1000)
        with rbnb.Sink(served.address) as sink:
            until(lambda: sink.sources("lab")[0].disk_bytes < samples.nbytes / 4)
        served.kill()
        served.start()
        with rbnb.Sink(served.address) as sink:
            assert sink.sources("lab")[0].disk_bytes < samples.nbytes / 4
            assert np.array_equal(sink.request("lab/depth", **WHOLE)["lab/depth"], samples)


@only_on_windows
def test_a_push_from_an_open_pipe_stops_cleanly(server, sink):
    with subprocess.Popen(
        [*RBNB, "push", "--source", "lab"],
        env=environment(server.address),
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as push:
        try:
            push.stdin.write(b'{"temp": 1}\r\n{"temp": 2}\r\n')
            push.stdin.flush()
            until(lambda: [each.samples for each in sink.channels("lab/temp")] == [2])
            terminate(push)
            assert push.wait(30) == 0 and b"stored 2 lines" in push.stderr.read()
        finally:
            push.kill()


@only_on_windows
def test_a_spool_keeps_frames_for_the_next_run(server, sink, nowhere, tmp_path):
    for address, value in ((nowhere, 1), (server.address, 2)):
        with rbnb.Source("lab", address, spool=tmp_path / "spool", wait=False) as source:
            source.flush({"temp": value})
    assert sink.request("lab/temp", **WHOLE)["lab/temp"].values.tolist() == [1, 2]


@only_on_windows
def test_binary_formats_pass_through_stdout_unchanged(server, source, sink, tmp_path):
    samples = np.arange(2**15, dtype=np.int16)  # among whose bytes are line ends and Ctrl-Z
    source.flush({"audio": samples}, rate=8000)
    source.sync()
    for kind in ("wav", "flac", "npz", "parquet"):
        with (path := tmp_path / f"out.{kind}").open("wb") as file:
            command = [*RBNB, "export", "lab", "--format", kind]
            subprocess.run(command, env=environment(server.address), stdout=file, check=True)
        assert run([*RBNB, "import", path, "--source", kind], server.address).returncode == 0
        assert np.array_equal(sink.request(f"{kind}/audio", **WHOLE)[f"{kind}/audio"], samples)


@pytest.fixture
def as_on_windows(monkeypatch):
    """For the command line's own modules and click, which look at the system as they run."""
    if not WINDOWS:
        monkeypatch.setattr(rbnb.cli, "sys", Faked(sys, platform="win32"))
        monkeypatch.setattr(rbnb.cli.import_, "sys", Faked(sys, platform="win32"))
        monkeypatch.setattr(click.core, "os", Faked(os, name="nt"))


class Faked:
    def __init__(self, module, **changes):
        vars(self).update(changes, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)


def test_wildcards_stand_for_files_only_where_files_are_meant(cli, as_on_windows, tmp_path):
    (tmp_path / "lab").mkdir()
    for day in (1, 2):
        (tmp_path / "lab" / f"day[{day}].csv").write_text(f"time,temp\n2025-03-0{day}T00:00Z,{day}")
    assert cli("import", "lab/day[?].csv", "--source", "lab").lines
    assert [row.partition(",")[2] for row in cli("export", "lab/*").lines] == [
        *("lab/temp", "1.0", "2.0")
    ]
    assert "does not exist" in cli("import", "lab/*.wav", "--source", "lab").error


@only_on_windows
@pytest.mark.parametrize("workers", [[], ["--workers", 2]])
def test_a_stopped_plugin_finishes_the_call_that_it_holds(server, sink, workers):
    with PluginProcess(server, "run", f"{HANDLERS}:pid", "--calls", *workers) as plugin:
        plugin.started()
        with ThreadPoolExecutor(1) as threads:
            answer = threads.submit(sink.call, "pid", 2)
            until(lambda: any(worker.running for worker in sink.services()[0].workers))
            assert plugin.stop() == (0, "")
        assert answer.result() > 0


@only_on_windows
def test_a_built_in_plugin_and_its_worker_end_with_their_pool(server, source, sink):
    source.flush({"mic": np.zeros(8000)}, rate=8000)
    source.sync()
    with PluginProcess(server, "run", "resample", "--workers", 1) as pool:
        pool.started()
        (series,) = sink.request("resample/rate=100/lab/mic", **WHOLE).values()
        assert (series.rate, len(series)) == (100, 100)
        pool.kill()
        until(lambda: not sink.services())
