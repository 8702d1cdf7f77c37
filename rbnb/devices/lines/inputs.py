"""Reads bytes from stdin or a serial port as they arrive, and reopens a port that is lost."""

import errno
import os
import queue
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import serial

from rbnb.devices.readings.tally import Tally
from rbnb.model.errors import InvalidArgument, Unavailable

SHARED = "other programs on the port"  # a kind of problem, for the tally
WATCH_SECONDS = 5.0  # between checks for other programs that read the port

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.2
_READ_BYTES = 1 << 18
_READS_AHEAD = 16  # how many reads of stdin may wait in the queue
_RISK = "may take part of its bytes; if it only writes, give --share-port"

_PSEUDO_TERMINALS = "/dev/pts/"


class InputEvent(Enum):
    """Something that happened to the input, which is yielded between its bytes."""

    PAUSE = auto()  # nothing more has come
    OPENED = auto()  # a port was opened, perhaps in the middle of a line
    CUT = auto()  # the input has stopped, perhaps in the middle of a line
    END = auto()  # the file has ended


def is_plain_file(file: int) -> bool:
    return stat.S_ISREG(os.fstat(file).st_mode)


def from_file(file: int, stopped: Callable[[], bool]) -> Iterator[bytes | InputEvent]:
    """Yield the bytes and events of a file descriptor, until it ends or `stopped` is true.

    A thread does the reading, since not every system can wait on a pipe with a timeout.
    """
    reads = queue.Queue[bytes | OSError](_READS_AHEAD)

    def read() -> None:
        try:
            while not stopped() and (data := os.read(file, _READ_BYTES)):
                reads.put(data)
            if not stopped():
                reads.put(b"")
        except OSError as error:
            reads.put(error)

    threading.Thread(target=read, name="rbnb-stdin", daemon=True).start()
    while True:
        try:
            data = reads.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            data = None
        if data is None and not stopped():
            yield InputEvent.PAUSE
        elif isinstance(data, bytes) and data:
            yield data
        else:
            yield InputEvent.END if data == b"" else InputEvent.CUT
            if isinstance(data, OSError):
                raise data
            return


class SerialPort:
    """A serial port that is opened at once, and reopened whenever it is lost.

    It is refused if another program has it open for reading, since each would get only some of the
    bytes.
    """

    def __init__(self, name: str, baud: int, *, shared: bool = False) -> None:
        """If it is `shared`, other programs that have the port open are trusted not to read it."""
        self._shared = shared
        self._name = name
        self._baud = baud
        self._closed = threading.Event()
        try:
            self._port = self._open()
        except ValueError as error:
            raise InvalidArgument(f"serial port {name}: {error}") from None
        except OSError as error:
            raise Unavailable(_why_unopenable(name, error)) from None

    def arrivals(self, tally: Tally, stopped: Callable[[], bool]) -> Iterator[bytes | InputEvent]:
        """Yield the port's bytes and events, until `stopped` is true."""
        threading.Thread(target=self._watch, args=[tally], name="rbnb-port", daemon=True).start()
        while not stopped():
            yield InputEvent.OPENED
            try:
                with self._port as port:
                    while not stopped():
                        yield port.read(port.in_waiting or 1) or InputEvent.PAUSE
                    yield port.read(port.in_waiting) or InputEvent.PAUSE
            except OSError:
                tally.count(
                    "losses of the port",
                    f"lost {self._name}; what it sends is missed until it can be reopened",
                )
            yield InputEvent.CUT
            self._reopen(tally, stopped)

    def close(self) -> None:
        self._closed.set()
        self._port.close()

    def _open(self) -> serial.Serial:
        # Check for other readers before opening the port, since opening changes its speed and
        # discards the bytes that they have yet to read.
        if readers := ", ".join(self._other_readers()):
            raise Unavailable(
                f"serial port {self._name} is in use by another program, {readers}, which {_RISK}"
            )
        return serial.Serial(self._name, self._baud, timeout=_POLL_SECONDS, exclusive=True)

    def _other_readers(self) -> list[str]:
        return [] if self._shared else other_readers(self._name)

    def _watch(self, tally: Tally) -> None:
        """Report programs that open the port for reading later on.

        Locking them out is no option, since that would also bar programs that only write.
        """
        known = set[str]()
        while not self._closed.wait(WATCH_SECONDS):
            readers = set(self._other_readers()) if self._port.is_open else known
            for reader in readers - known:
                tally.count(SHARED, f"{reader} has opened {self._name} too, and {_RISK}")
            known = readers

    def _reopen(self, tally: Tally, stopped: Callable[[], bool]) -> None:
        lost = time.monotonic()
        while not stopped():
            time.sleep(_RETRY_SECONDS)
            try:
                self._port = self._open()
            except Unavailable as error:
                tally.report_once(str(error), f"{error}; waiting for it to let go")
            except Exception:  # a port that is half there fails in each driver's own way
                continue
            else:
                seconds = time.monotonic() - lost
                return tally.count("reopenings", f"reopened {self._name} after {seconds:,.1f} s")


def _why_unopenable(name: str, error: OSError) -> str:
    """Explain why a port cannot be opened, and list the ports that exist if that may help."""
    if error.errno in (errno.EAGAIN, errno.EBUSY):
        return f"serial port {name} is in use by another program, such as a serial monitor"
    if error.errno == errno.EACCES:
        return f"you may not open serial port {name}; on Linux, join the group that owns it"
    from serial.tools.list_ports import comports  # on Windows, it loads more system libraries

    ports = [
        port.device + f" ({port.description})" * (port.description != "n/a")
        for port in sorted(comports())
    ]
    others = f"the ports here are {', '.join(ports)}" if ports else "this machine has no ports now"
    if error.errno == errno.ENOENT:
        return f"there is no serial port {name}; {others}"
    why = os.strerror(error.errno) if error.errno else error  # pyserial's text repeats itself
    return f"cannot open serial port {name}: {why}; {others}"


def other_readers(port: str) -> list[str]:
    """Return the name and process id of each other program that has a port open for reading.

    Such a program may or may not really read. A lock would not reveal it, since `cat` and a plain
    pyserial script take none. So this function looks in Linux's /proc, where only root can see the
    files of other users. On other systems it finds nothing; Windows never opens a port twice.
    """
    device, found = os.path.realpath(port), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if int(process.name) != os.getpid() and _has_open_for_reading(process, device):
                name = (process / "comm").read_text(errors="replace").strip()
                found.append(f"{name} (process {process.name})")
    return found


def _has_open_for_reading(process: Path, device: str) -> bool:
    """Whether this process, given as its folder in /proc, has the device open for reading."""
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
