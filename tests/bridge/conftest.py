import shlex
import subprocess
from pathlib import Path

import pytest

from tests.processes import RBNB, environment, need


@pytest.fixture
def bridge(cli):
    """Runs `rbnb bridge` in this process. The program, if there is one, follows the options."""

    def command(options, *program):
        return cli("bridge", *shlex.split(options), *(["--", *program] if program else []))

    return command


@pytest.fixture
def pipeline(cli):
    def command(text, *options, **others):
        Path("pipeline.toml").write_text(text)
        return cli("run", "pipeline.toml", *options, **others)

    return command


@pytest.fixture
def start(server, tmp_path, monkeypatch):
    """Starts `rbnb` as a shell would, in a process group of its own."""
    monkeypatch.chdir(tmp_path)
    started = []

    def command(options, *program, **streams):
        process = subprocess.Popen(
            [*RBNB, *shlex.split(options), *(["--", *program] if program else [])],
            env=environment(server.address),
            process_group=0,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams,
        )
        started.append(process)
        return process

    yield command
    for process in started:
        with process:
            process.terminate()


@pytest.fixture
def compiled(tmp_path):
    need("gcc")

    def compile_(file, *flags):
        target = tmp_path / file.stem
        subprocess.run(
            ["gcc", "-Wall", "-Wextra", "-Werror", *flags, "-o", target, file], check=True
        )
        return target

    return compile_
