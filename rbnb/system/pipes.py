"""The two ends of a pipe, as far as bridges need more than `os` gives."""

import fcntl
import os
import select
import stat
import struct
import termios
import threading
from collections.abc import Callable, Generator
from contextlib import suppress

PIPE_BYTES = 1 << 20
_LOOK_MILLISECONDS = 200


def widen(pipe: int) -> None:
    """Each read or write may wait milliseconds for the interpreter, so it must move much."""
    with suppress(AttributeError, OSError):  # only Linux can, and only within the user's quota
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def read_chunks(
    file: int, over: threading.Event, before_reading: Callable[[], object] = lambda: None
) -> Generator[bytes, None, None]:
    """What arrives, and nothing for each pause, until end of file or a pause after `over`.

    It closes the file.
    """
    poll = select.poll()
    poll.register(file, select.POLLIN)
    try:
        while True:
            last = over.is_set()
            if poll.poll(0 if last else _LOOK_MILLISECONDS):
                before_reading()
                if not (data := os.read(file, PIPE_BYTES)):
                    return
                yield data
            elif last:
                return
            else:
                yield b""
    finally:
        os.close(file)


class Pipe:
    """What we write, and how far it has been read. Any other file counts as read at once."""

    def __init__(self, file: int) -> None:
        self.file = file
        self.written = 0
        self._is_pipe = stat.S_ISFIFO(os.fstat(file).st_mode)
        self._lock = threading.Lock()  # so that `written` and the pipe's content agree
        self._poll = select.poll()
        self._poll.register(file, select.POLLOUT)
        self._final: int | None = None

    @property
    def read(self) -> int:
        with self._lock:
            return self.written - self._unread() if self._final is None else self._final

    @property
    def broken(self) -> bool:
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in self._poll.poll(0))

    def write(self, data: bytes | memoryview, over: threading.Event) -> None:
        rest = memoryview(data)
        while rest and not over.is_set():
            try:
                with self._lock:
                    count = os.write(self.file, rest)
                    self.written += count
                rest = rest[count:]
            except BlockingIOError:
                self._poll.poll(_LOOK_MILLISECONDS)

    def close(self) -> None:
        with self._lock:
            if self._final is None:
                self._final = self.written - self._unread()
                os.close(self.file)

    def _unread(self) -> int:
        if not self._is_pipe:
            return 0
        return int(struct.unpack("i", fcntl.ioctl(self.file, termios.FIONREAD, bytes(4)))[0])
