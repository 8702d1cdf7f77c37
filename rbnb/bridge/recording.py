"""Saves what one process reads and writes in a folder, for `rbnb bridge playback`.

The folder is in Taskbus's format: `pidN/` with stdin.dat, stdout.dat and stderr.txt, and the
command line at the top of stderr.txt. `rbnb.json` adds what that format cannot hold: the exact
arguments, the working folder and the environment.
"""

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rbnb.model.errors import InvalidArgument
from rbnb.system.processes import Program

STDIN, STDOUT, STDERR, DETAILS = "stdin.dat", "stdout.dat", "stderr.txt", "rbnb.json"

_MAX_ARGUMENTS = 100_000


class ProcessRecorder:
    """Writes one recording. Each write is flushed, so that a crash loses none of it."""

    def __init__(self, parent: Path, pid: int, program: Program, *, taskbus: bool) -> None:
        self.folder = parent / f"pid{pid}"
        try:
            self.folder.mkdir(parents=True)
        except FileExistsError:  # process ids are reused
            self.folder = Path(tempfile.mkdtemp(prefix=f"pid{pid}-", dir=parent))
        details = {
            "command": program.argv,
            "folder": str((program.folder or Path()).absolute()),
            "environment": dict(program.environment),
            "taskbus": taskbus,
        }
        (self.folder / DETAILS).write_text(json.dumps(details, indent=2) + "\n", "utf-8")
        with ExitStack() as files:
            self._files = {
                name: files.enter_context((self.folder / name).open("wb"))
                for name in (STDIN, STDOUT, STDERR)
            }
            self.close = files.pop_all().close
        lines = [str(len(program.argv)), *(each.replace("\n", " ") for each in program.argv)]
        self.write(STDERR, os.fsencode("".join(f"{line}\n" for line in lines)))

    def write(self, name: str, data: bytes | memoryview) -> None:
        self._files[name].write(data)
        self._files[name].flush()


def find_recording(folder: Path) -> Path:
    """Return `folder` if it is a recording, or else the only recording inside it."""
    if (folder / STDERR).is_file():
        return folder
    found = sorted(each.parent for each in folder.glob(f"pid*/{STDERR}"))
    if len(found) > 1:
        names = ", ".join(each.name for each in found[:10])
        raise InvalidArgument(f"{folder} holds {len(found)} recordings; name one of {names}")
    if not found:
        raise InvalidArgument(f"{folder} is no recording: it has no {STDERR}")
    return found[0]


def recorded_program(folder: Path) -> tuple[Program, bool]:
    """Return the program that a recording is of, and whether it is a Taskbus module.

    A recording that Taskbus itself made has no `rbnb.json`, so its command comes from stderr.txt.
    """
    if (path := folder / DETAILS).is_file():
        try:
            details = json.loads(path.read_text("utf-8-sig"))
            argv, where = tuple(map(str, details["command"])), Path(details["folder"])
            program = Program(argv, where if where.is_dir() else None, {**details["environment"]})
            return program, bool(details["taskbus"])
        except (ValueError, LookupError, RecursionError, TypeError) as error:
            raise InvalidArgument(f"{path} is broken: {error!r}") from None
    with (path := folder / STDERR).open("rb") as file:
        count = file.readline(16).strip()
        if not (count.isdigit() and 0 < int(count) <= _MAX_ARGUMENTS):
            raise InvalidArgument(f"{path}: line 1 is not the number of arguments")
        lines = [file.readline(1 << 20) for _ in range(int(count))]
    if not lines[-1]:
        raise InvalidArgument(f"{path} ends before its {int(count)} arguments do")
    return Program(tuple(os.fsdecode(line.rstrip(b"\r\n")) for line in lines)), True
