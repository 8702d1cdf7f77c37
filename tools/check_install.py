"""Install rbnb as a user would, with no extras and away from the checkout, and try it out.

First a wheel of the working tree, which must serve, import, export and bridge. Then the last
commit, from a git URL.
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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
PATIENCE_SECONDS = 60
INSTALL_SECONDS = 600

TABLE = [
    "time,table/temp,table/door",
    "2025-03-01T12:00:00.000000000Z,21.5,open",
    "2025-03-01T12:00:00.000000001Z,-0.1,",
    "2025-03-01T12:00:02.500000000Z,,fermée",
]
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

    def run(self, program: str, *arguments: str | Path, timeout: float = PATIENCE_SECONDS) -> str:
        result = subprocess.run(
            [self._programs / program, *arguments],
            cwd=self.folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            timeout=timeout,
            check=True,
        )
        return result.stdout

    def pip(self, *arguments: str | Path) -> None:
        self.run("python", *PIP, *arguments, timeout=INSTALL_SECONDS)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """While this lasts, the programs that `run` starts find the server by $RBNB_SERVER."""
        with subprocess.Popen(
            [self._programs / "rbnb", "serve", "--data", "data", "--listen", "127.0.0.1:0"],
            cwd=self.folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as server:
            watchdog = threading.Timer(PATIENCE_SECONDS, server.kill)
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


def import_files(installed: Installation) -> None:
    with wave.open(str(installed.folder / "in.wav"), "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes(random.Random(0).randbytes(4 * 100_000))
    (installed.folder / "in.csv").write_text("\n".join(TABLE), encoding="utf-8")
    installed.run("rbnb", "import", "in.wav", "--source", "sound")
    installed.run("rbnb", "import", "in.csv", "--source", "table")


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
            import_files(installed)
            check_exports(installed)
            if os.name == "posix":
                check_bridge(installed)
            message = installed.run("python", "-c", TO_PANDAS)
            require("extra 'pandas'" in message, "to_pandas names the extra that it needs")

        print("From a git URL, with the same data folder:", flush=True)
        installed.pip("uninstall", "--yes", "rbnb")
        installed.pip("install", f"git+{ROOT.as_uri()}")
        check_package(installed)
        with installed.serving():
            check_exports(installed)


if __name__ == "__main__":
    try:
        main()
    except subprocess.SubprocessError as error:
        sys.exit(f"check_install: {error}")
