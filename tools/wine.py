"""Run a selection of the tests with a Windows Python, under Wine: `make test-wine`.

It needs `wine`, `micromamba`, `ld`, `ip` and user namespaces. The first run fills the folder .wine
with conda-forge's Python for Windows, the Windows wheels of rbnb's dependencies, and a Wine prefix.
Arguments go to pytest, and replace the selection if they name tests.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".wine"
PYTHON = FOLDER / "python" / "python.exe"
PYTHON_VERSION = "3.11"
EXTRAS = ("files", "pandas", "scipy")  # not `web`: HTTP is not tested
MORE_PACKAGES = (
    "colorama",  # click and pytest need it on Windows, but pip reads their markers for this system
    *("hypothesis", "pytest", "pytest-timeout"),
)
WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}
ENVIRONMENT = {
    **os.environ,
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEDEBUG": "-all",
    # Use Microsoft's C library, which comes with this Python: Wine's ignores Ctrl-Break, and lacks
    # functions that NumPy calls. Do not offer to download Mono and Gecko, or add entries to menus.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe=",
    "PYTHONPATH": f"Z:{ROOT}",
    "OPENBLAS_NUM_THREADS": "1",
    "CI": "",  # tests that need a program for Linux are skipped
}
# When a socket's buffer is full, Wine reports a partial send, at which gRPC aborts the process. So
# Wine gets a network of its own, with only loopback, whose buffers hold any test's messages.
OWN_NETWORK = (
    *("unshare", "--map-current-user", "--keep-caps", "--net", "sh", "-c"),
    "PATH=$PATH:/usr/sbin && ip link set lo up"
    f" && echo {1 << 28} {1 << 28} {1 << 28} > /proc/sys/net/ipv4/tcp_wmem"
    ' && "$@"; status=$?; wineserver --wait; exit $status',
    "sh",
)
SELECTION = (
    "tests/cli/test_windows.py",
    *("tests/client/source/test_flush.py", "tests/client/test_request.py"),
    "tests/client/stream/test_subscribe.py",
    *(
        "tests/cli/test_ls_and_tail.py",
        "tests/cli/test_archive.py",
        "tests/store/archive/test_memory_map.py",
    ),
    "tests/devices/lines/test_line_formats.py",
    *("tests/cli/test_import.py", "tests/cli/test_follow.py", "tests/cli/test_export.py"),
    *("tests/cli/test_csv_files.py", "tests/cli/test_wav_files.py", "tests/formats"),
    "tests/plugins/test_calls.py",
    *("tests/store/encoding", "tests/store/compaction/test_compression.py"),
    "tests/promises/test_archives.py",
    *("tests/client/source/test_late.py", "tests/client/stream/test_late_frames.py"),
    *("tests/client/test_admin.py", "tests/cli/test_channel.py", "tests/cli/test_import_merge.py"),
    *("tests/cli/test_import_into_types.py", "tests/cli/test_import_into_units.py"),
    "tests/cli/test_import_rows_ahead.py",
)


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (each for extra in EXTRAS for each in project["optional-dependencies"][extra])
    return [
        f"{each.name}{each.specifier}"
        for each in map(Requirement, [*project["dependencies"], *extras, *MORE_PACKAGES])
        if not each.marker or each.marker.evaluate(WINDOWS)
    ]


def set_up() -> None:
    """Install the Windows Python, its packages and the Wine prefix, unless they are up to date."""
    wanted, stamp = requirements(), FOLDER / "installed.txt"
    description = "\n".join([PYTHON_VERSION, *wanted])
    if stamp.exists() and stamp.read_text() == description:
        return
    if not shutil.which("micromamba"):
        sys.exit("test-wine needs micromamba, to fetch a Python for Windows")
    print(f"Setting up {FOLDER}, which takes a few minutes.", flush=True)
    shutil.rmtree(FOLDER, ignore_errors=True)
    conda = "micromamba create --yes --quiet --platform win-64 --override-channels -c conda-forge"
    subprocess.run(
        [*conda.split(), "--prefix", PYTHON.parent, f"python={PYTHON_VERSION}"],
        # micromamba would put pip in a folder `lib`, which Wine confuses with Python's `Lib`.
        env={**os.environ, "MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY": "false"},
        check=True,
    )
    pip = (
        "-m pip install --quiet --no-compile --no-warn-conflicts --only-binary :all:"
        f" --platform win_amd64 --python-version {PYTHON_VERSION} --target"
    )
    packages = PYTHON.parent / "Lib" / "site-packages"
    subprocess.run([sys.executable, *pip.split(), packages, *wanted], check=True)
    if in_wine("winecfg", "-v", "win10"):  # by default it claims to be a Windows too old for gRPC
        sys.exit("test-wine: Wine could not set up its prefix")
    stamp.write_text(description)


def add_missing_library() -> None:
    """Give Wine 8 the one function of Windows' bcryptprimitives.dll that pcodec imports.

    It makes random bytes. The library has no code, and forwards to an older function that does so.
    """
    library = FOLDER / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    if library.exists():
        return
    if not shutil.which("ld"):
        sys.exit("test-wine needs ld with this Wine: on Debian, run apt install binutils")
    exports = FOLDER / "exports.def"
    exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    link = "ld -m i386pep --shared --entry 0 -o"
    subprocess.run([*link.split(), library, exports], check=True)


def in_wine(*command: str | Path) -> int:
    """Run a command under Wine, and return its exit status.

    Its streams are pipes, since Python under Wine cannot start with a Linux file as one of them.
    """
    with subprocess.Popen(
        [*OWN_NETWORK, "wine", *command],
        cwd=ROOT,
        env=ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdin and process.stdout
        process.stdin.close()
        while output := os.read(process.stdout.fileno(), 1 << 16):
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode


def main(arguments: list[str]) -> int:
    if not shutil.which("wine"):
        sys.exit("test-wine needs Wine: on Debian, run apt install wine wine64 iproute2")
    set_up()
    add_missing_library()
    if not any(each.startswith("tests") for each in arguments):
        arguments = [*SELECTION, *arguments]
    return in_wine(PYTHON, "-m", "pytest", "-p", "no:cacheprovider", *arguments)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(f"test-wine: {error}")
