"""What changes when the output is a terminal, a closed pipe, or cut short by a signal."""

import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from rbnb.cli import output
from tests.processes import RBNB, environment, until

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")


@pytest.fixture(autouse=True)
def all_work_is_long(monkeypatch):
    monkeypatch.setattr(output, "PROGRESS_DELAY", 0)


@pytest.fixture
def on_terminal(cli, monkeypatch):
    """Runs a command with its stdout and stderr on a pty, and gives what that shows."""

    def command(*arguments):
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 80))
        with os.fdopen(device, "w", encoding="utf-8") as file, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", file)
            patch.setattr(sys, "stderr", file)
            assert cli(*arguments).status == 0
            print("<end>", file=file, flush=True)
            shown = b""
            while b"<end>" not in shown:
                shown += os.read(screen, 4096)
        os.close(screen)
        return shown.decode()

    return command


@pytest.fixture
def long_export(server, source, tmp_path):
    source.flush({"n": np.arange(3_000_000)}, rate=48_000)
    source.sync()

    @contextlib.contextmanager
    def start(*arguments):
        command = [*RBNB, "export", "lab", *arguments, "--server", server.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=environment(server.address), **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def test_a_terminal_shows_progress(on_terminal, tmp_path):
    (tmp_path / "in.csv").write_text("time,a\n0,1\n")
    shown = on_terminal("import", "in.csv", "--source", "lab")
    assert "Checking:" in shown and "Importing:   0%" in shown
    assert "Exporting:   0%" in on_terminal("export", "lab", "-o", "out.csv")


def test_a_pipe_gets_no_progress(cli, tmp_path):
    (tmp_path / "in.csv").write_text("time,a\n0,1\n")
    assert cli("import", "in.csv", "--source", "lab")[::2] == (0, "")
    assert cli("export", "lab", "-o", "out.csv")[::2] == (0, "")


def test_csv_on_a_terminal_has_neither_control_characters_nor_a_bar(on_terminal, source):
    source.flush({"log": "\x1b[2Jgone"}, time=0)
    source.sync()
    assert on_terminal("export", "lab").split() == [
        "time,lab/log",
        r"1970-01-01T00:00:00.000000000Z,\x1b[2Jgone",
        "<end>",
    ]


def test_export_ends_quietly_when_its_reader_leaves(long_export):
    with long_export() as process:
        assert process.stdout.readline() == b"time,lab/n\r\n"
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (1, b"")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_an_interrupted_export_leaves_no_file(long_export, tmp_path, number):
    folder = tmp_path / "out"
    folder.mkdir()
    with long_export("-o", folder / "lab.csv") as process:
        until(lambda: any(path.stat().st_size for path in folder.iterdir()))
        process.send_signal(number)
        assert (process.wait(30), process.stderr.read().strip()) == (128 + number, b"")
    assert list(folder.iterdir()) == []
