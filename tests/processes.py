"""Helpers that run rbnb as real processes on loopback, signal them, and wait for conditions."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

RBNB = [sys.executable, "-m", "rbnb"]
WINDOWS = sys.platform == "win32"


def until(condition, timeout=30):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.005)
    return result


def need(program):
    """Skip the test if a program is not installed. In CI, fail instead."""
    if not shutil.which(program):
        assert not os.environ.get("CI"), f"{program} is missing"
        pytest.skip(f"it needs {program}")


def terminate(process):
    """Ask a process to end: by SIGTERM, or by Ctrl-Break on Windows, where `terminate` kills."""
    if WINDOWS:
        _press(process, signal.CTRL_BREAK_EVENT)
    else:
        process.terminate()


def interrupt(process):
    if WINDOWS:
        _press(process, signal.CTRL_C_EVENT)
    else:
        process.send_signal(signal.SIGINT)


def _press(process, keys):
    """Deliver Ctrl-C or Ctrl-Break by a thread, as a Windows console does and Wine's does not."""
    start, deliver = ctypes.windll.kernel32.CreateRemoteThread, ctypes.windll.kernelbase.CtrlRoutine
    handle = ctypes.c_void_p(process._handle)
    assert start(handle, None, None, deliver, ctypes.c_void_p(keys), 0, None), ctypes.WinError()


def environment(address):
    """Return a child's environment. It names a server, so that no child uses the default port."""
    return {**os.environ, "RBNB_SERVER": address, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}


def run(command, address, **options):
    return subprocess.run(
        [str(part) for part in command],
        env=environment(address),
        capture_output=True,
        encoding="utf-8",
        timeout=90,
        **{"input": ""} | options,
    )


def own_megabytes(server):
    """Return the private memory of a `ServerProcess`, which leaves out the mapped archive."""
    used = psutil.Process(server.process.pid).memory_info()
    return (used.rss - used.shared) / 1e6


class ServerProcess:
    """`rbnb serve` or `rbnb demo` on a free port, which it keeps when it is started again."""

    def __init__(self, data, *arguments, command="serve", http="off"):
        self._command = [*RBNB, command, "--data", str(data), *arguments]
        self._http = http
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [*self._command, "--listen", self.address, "--http", self._http],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        found = re.search(r"127\.0\.0\.1:\d+", self.process.stdout.readline())
        assert found, self.kill()
        self.address = found[0]
        if self._http != "off":
            lines = (re.search(r"https?://(\S+)/", line) for line in self.process.stdout)
            self.url, self._http = next(filter(None, lines)).group(0, 1)

    def stop(self):
        """End it as a service manager would, and return what it wrote to stderr."""
        terminate(self.process)
        return self.process.communicate(timeout=30)[1]

    def kill(self):
        self.process.kill()
        return self.process.communicate()[1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.returncode is None:
            self.kill()
