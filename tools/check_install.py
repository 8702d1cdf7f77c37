"""Install rbnb as a user would, with no extras and away from the checkout, and try it out.

First it installs a wheel of the working tree. That installation must serve, push, record, tail,
export and bridge without the extra `files`. Commands that need the extra must say so. Then it
installs the last commit from a git URL, with the extra.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import venv
import wave
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
TIMEOUT_SECONDS = 60
INSTALL_SECONDS = 600

TABLE = [
    "time,table/temp,table/door",
    "2025-03-01T12:00:00.000000000Z,21.5,open",
    "2025-03-01T12:00:00.000000001Z,-0.1,",
    "2025-03-01T12:00:02.500000000Z,,fermée",
]
SOURCE_AND_SINK = """
import rbnb
with rbnb.Source("lab") as source:
    source.flush({"n": range(20_000)}, rate=1000)
with rbnb.Sink() as sink:
    print(sink.request("lab/n", last="1h")["lab/n"].values.sum())
"""
INSTALLED = """
from importlib.util import find_spec
print(*filter(find_spec, ["pyarrow", "soundfile"]))
"""
TO_PANDAS = """
import rbnb
with rbnb.Sink() as sink:
    try:
        sink.request("table/temp").to_pandas()
    except ImportError as error:
        print(error)
"""


class Installation:
    """A new environment, whose programs run in its own folder and cannot see the checkout."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)
        self._programs = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
        self._environment = {**os.environ, "PYTHONUTF8": "1"}
        for name in ("PYTHONPATH", "RBNB_SERVER"):
            self._environment.pop(name, None)

    def run(self, program: str, *arguments: str | Path, **options: Any) -> str:
        return self._run(program, arguments, check=True, **options).stdout

    def error_of(self, *arguments: str) -> str:
        """Run `rbnb`, and return its stderr if it fails, or "" if it succeeds."""
        result = self._run("rbnb", arguments, stderr=subprocess.PIPE)
        return result.stderr if result.returncode else ""

    def _run(
        self, program: str, arguments: Sequence[str | Path], **options: Any
    ) -> subprocess.CompletedProcess[str]:
        options.setdefault("timeout", TIMEOUT_SECONDS)
        return subprocess.run(
            [self._programs / program, *arguments],
            cwd=self.folder,
            env=self._environment | options.pop("variables", {}),
            stdout=subprocess.PIPE,
            encoding="utf-8",
            **options,
        )

    def pip(self, *arguments: str | Path) -> None:
        self.run("python", *PIP, *arguments, timeout=INSTALL_SECONDS)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Run a server during this context. Programs from `run` find it by $RBNB_SERVER."""
        with subprocess.Popen(
            [self._programs / "rbnb", "serve", "--data", "data", "--listen", "127.0.0.1:0"],
            cwd=self.folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as server:
            watchdog = threading.Timer(TIMEOUT_SECONDS, server.kill)
            watchdog.start()
            try:
                assert server.stdout is not None
                address = re.search(r"127\.0\.0\.1:\d+", server.stdout.readline())
                if address is None:
                    sys.exit("check_install: `rbnb serve` did not start")
                self._environment["RBNB_SERVER"] = address[0]
                require("extra 'web'" in server.stdout.readline(), "it says why it has no page")
                yield
            finally:
                server.terminate()
                server.wait()
                watchdog.cancel()
        # Windows has no SIGTERM, and ends the process outright.
        require(server.returncode == 0 or os.name == "nt", "the server stops cleanly")


def require(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"check_install: failed: {claim}")
    print(f"ok: {claim}", flush=True)


def check_package(installed: Installation) -> None:
    package = Path(installed.run("python", "-c", "import rbnb; print(*rbnb.__path__)").strip())
    require(package.resolve().is_relative_to(installed.folder), "rbnb is in the new environment")
    require((package / "py.typed").is_file(), "it has py.typed")
    page = {path.name for path in (package / "web" / "page").rglob("*")}
    require({"index.html", "style.css", "lines.js"} <= page, "it has the plot page")


def store_data(installed: Installation) -> None:
    with wave.open(str(installed.folder / "in.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes(random.Random(0).randbytes(4 * 100_000))
    (installed.folder / "in.csv").write_text("\n".join(TABLE), encoding="utf-8")
    installed.run("rbnb", "import", "in.wav", "--source", "sound")
    rows = [TABLE[0].replace("table/", ""), *TABLE[1:], ""]
    installed.run("rbnb", "push", "--source", "table", input="\n".join(rows))


def check_clients(installed: Installation) -> None:
    total = installed.run("python", "-c", SOURCE_AND_SINK)
    require(float(total) == sum(range(20_000)), "a Sink reads what a Source wrote")
    tail = installed.run("rbnb", "tail", "table/temp", "--from", "oldest", "-n", "1")
    require("21.5" in tail, "`rbnb tail` shows what `rbnb push` stored")
    # A column this long is formatted by pyarrow if that is installed. So this tests the fallback.
    rows = installed.run("rbnb", "export", "lab").splitlines()[1:]
    require([float(row.split(",")[1]) for row in rows] == [*range(20_000)], "a long CSV is right")
    installed.run("rbnb", "export", "table", "-o", "out.npz")
    installed.run("rbnb", "import", "out.npz", "--source", "npz")
    check_copy(installed, "npz", "table")


def check_missing_extras(installed: Installation) -> None:
    found = installed.run("python", "-c", INSTALLED).split()
    require(not found, "it has neither pyarrow nor soundfile")
    for command in (
        "import in.csv --source csv",
        "import in.csv --source csv --follow",
        "export table -o out.parquet",
        "export sound -o out.flac",
    ):
        error = installed.error_of(*command.split())
        require("pip install '.[files]'" in error, f"`rbnb {command}` names the extra it needs")
    message = installed.run("python", "-c", TO_PANDAS)
    require("extra 'pandas'" in message, "to_pandas names the extra that it needs")


def check_recording(installed: Installation) -> None:
    """Record from ALSA's null device, which a file in the home folder makes the default input."""
    (installed.folder / ".asoundrc").write_text("pcm.!default { type null }")
    command = "record", "--to", "room/mic", "--device", "default", "--rate", "8000"
    installed.run("rbnb", *command, "--duration", "0.5", variables={"HOME": str(installed.folder)})
    installed.run("rbnb", "export", "room", "-o", "room.wav", "--gaps", "close")
    with wave.open(str(installed.folder / "room.wav"), "rb") as file:
        require(file.getnframes() == 4000, "`rbnb record` needs only the extra 'audio'")


def check_files(installed: Installation) -> None:
    installed.run("rbnb", "import", "in.csv", "--source", "csv")
    check_copy(installed, "csv", "table")
    for kind, origin in (("parquet", "table"), ("flac", "sound")):
        installed.run("rbnb", "export", origin, "-o", f"out.{kind}")
        installed.run("rbnb", "import", f"out.{kind}", "--source", kind)
        check_copy(installed, kind, origin)


def check_copy(installed: Installation, copy: str, origin: str) -> None:
    """Check that the sources `copy` and `origin` export the same rows."""
    ours, theirs = (installed.run("rbnb", "export", each).splitlines() for each in (copy, origin))
    require(ours[1:] == theirs[1:], f"a file of {copy} is imported with the same samples")


def check_exports(installed: Installation) -> None:
    def sound(name: str) -> tuple[object, bytes]:
        with wave.open(str(installed.folder / name), "rb") as file:
            return file.getparams(), file.readframes(file.getnframes())

    def cells(lines: list[str]) -> list[dict[str, str]]:
        names, *rows = (line.split(",") for line in lines)
        return [dict(zip(names, row, strict=True)) for row in rows]

    (installed.folder / "out.wav").unlink(missing_ok=True)
    installed.run("rbnb", "export", "sound", "-o", "out.wav")
    require(sound("out.wav") == sound("in.wav"), "the WAV file comes back the same")
    table = installed.run("rbnb", "export", "table").splitlines()
    require(cells(table) == cells(TABLE), "the CSV file comes back the same")


def check_bridge(installed: Installation) -> None:
    program = sys.executable, "-c", "print('héllo')"
    installed.run("rbnb", "bridge", "source", "--to", "said/it", "--dtype", "text", "--", *program)
    heard = installed.run("rbnb", "bridge", "sink", "--from", "said/it", "--last", "1h")
    require(heard == "héllo\n", "a program's output comes back through two bridges")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="rbnb-install-") as name:
        installed = Installation(Path(name).resolve())

        print("From a wheel:", flush=True)
        installed.pip("wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
        (wheel,) = (installed.folder / "dist").glob("rbnb-*.whl")
        installed.pip("install", "--only-binary", ":all:", wheel)  # so it needs no compiler
        check_package(installed)
        with installed.serving():
            store_data(installed)
            check_exports(installed)
            check_clients(installed)
            check_missing_extras(installed)
            if os.name == "posix":
                check_bridge(installed)
            if sys.platform == "linux" and (find_library("portaudio") or "CI" in os.environ):
                installed.pip("install", "--only-binary", ":all:", f"{wheel}[audio]")
                check_recording(installed)

        print("From a git URL, with the extra for files and the same data folder:", flush=True)
        installed.pip("uninstall", "--yes", "rbnb")
        # An older pip takes extras only with a URL that has a host.
        url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
        installed.pip("install", f"rbnb[files] @ {url}")
        check_package(installed)
        with installed.serving():
            check_exports(installed)
            check_files(installed)


if __name__ == "__main__":
    try:
        main()
    except subprocess.SubprocessError as error:
        sys.exit(f"check_install: {error}")
