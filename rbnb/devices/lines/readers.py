"""Which other programs have a serial port open for reading. Whether they read it is not known.

A lock keeps out only the programs that ask for it, and `cat` or a plain pyserial script does not.
Linux lists every open file in /proc, though only root may see those of other users. Elsewhere this
finds nothing; Windows never opens a port twice.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

_PSEUDO_TERMINALS = "/dev/pts/"


def other_readers(port: str) -> list[str]:
    """Each as its name and process id."""
    device, found = os.path.realpath(port), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if int(process.name) != os.getpid() and _reads(process, device):
                name = (process / "comm").read_text(errors="replace").strip()
                found.append(f"{name} (process {process.name})")
    return found


def _reads(process: Path, device: str) -> bool:
    reading, is_maker = 0, False
    for file in (process / "fd").iterdir():
        with suppress(OSError):  # it has been closed
            target = os.readlink(file)  # noqa: PTH115
            if target == device and file.samefile(device):
                reading += bool(file.lstat().st_mode & stat.S_IRUSR)
            elif target.endswith("/ptmx") and device.startswith(_PSEUDO_TERMINALS):
                about = (process / "fdinfo" / file.name).read_text()
                is_maker |= f"tty-index:\t{device.removeprefix(_PSEUDO_TERMINALS)}\n" in about
    # The maker of a virtual port, such as socat, keeps it open once and does not read it.
    return reading > is_maker
