"""The fixture `cli`, which runs the command `rbnb` inside the test's own process."""

import io
import logging
import signal
import sys
import warnings
from typing import NamedTuple

import pytest

from rbnb.cli import main


class Result(NamedTuple):
    """A command's exit status and output."""

    status: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.status == 0, self.err
        return self.out.splitlines()

    @property
    def error(self):
        """The message of a failure, which is always one line."""
        assert self.status != 0, self.out
        assert self.err.startswith("rbnb: ") and self.err.count("\n") == 1, self.err
        return self.err.removeprefix("rbnb: ").rstrip()


@pytest.fixture
def cli(server, tmp_path, monkeypatch, capsys):
    """Runs `rbnb` in this process, in the test's folder and against the test's server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.setattr(logging, "basicConfig", lambda **options: None)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)

    def command(*arguments, answer="", server=server.address):
        words = ["rbnb", *map(str, arguments)]
        at = words.index("--") if "--" in words else len(words)
        words[at:at] = ["--server", server] if server else []
        monkeypatch.setattr(sys, "argv", words)
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with warnings.catch_warnings(action="default"), pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code or 0, *capsys.readouterr())

    return command
