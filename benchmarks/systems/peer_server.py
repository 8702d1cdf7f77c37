"""Starts the server of another system, such as Redis, on a free loopback port."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.processes import until


@contextmanager
def running(program, arguments, package=None):
    """Run `program`, and yield its port. `arguments` makes the command line from the port."""
    path = shutil.which(program, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if path is None:
        pytest.fail(
            f"{program} is missing. On Debian or Ubuntu: sudo apt install {package or program}."
            f" With conda: conda install -c conda-forge {package or program}",
            pytrace=False,
        )
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def answers():
        assert process.poll() is None, f"{program} ended with status {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [path, *map(str, arguments(port))]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(answers)
            yield port
        finally:
            process.kill()
