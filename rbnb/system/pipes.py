"""Reading and writing the pipes of a child process, in ways that another thread can interrupt."""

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
_POLL_MILLISECONDS = 200


def widen(pipe: int) -> None:
    """Enlarge a pipe's buffer.

    A thread may wait milliseconds for the GIL after each read or write, so a pipe is fast only if
    each call moves a lot of data.
    """
    with suppress(AttributeError, OSError):  # it needs Linux, and room in the user's quota
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def read_chunks(
    file: int, over: threading.Event, before_reading: Callable[[], object] = lambda: None
) -> Generator[bytes, None, None]:
    """Yield the data that arrives on a file descriptor, and b"" after each quiet interval.

    This ends at end of file, or once `over` is set and nothing is left to read. It then closes the
    descriptor.
    """
    poll = select.poll()
    poll.register(file, select.POLLIN)
    try:
        while True:
            last = over.is_set()
            if poll.poll(0 if last else _POLL_MILLISECONDS):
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
    """The writing end of a pipe, which keeps count of the bytes written and the bytes read.

    If the descriptor is not a pipe, whatever is written counts as read at once.
    """

    def __init__(self, file: int) -> None:
        self.file = file
        self.written = 0
        self._is_pipe = stat.S_ISFIFO(os.fstat(file).st_mode)
        self._lock = threading.Lock()  # so that `written` and the pipe's content agree
        self._poll = select.poll()
        self._poll.register(file, select.POLLOUT)
        self._final: int | None = None  # the value of `read` when the pipe was closed

    @property
    def read(self) -> int:
        """How many of the written bytes the other end has read."""
        with self._lock:
            return self.written - self._unread() if self._final is None else self._final

    @property
    def broken(self) -> bool:
        """Whether the other end has been closed."""
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in self._poll.poll(0))

    def write(self, data: bytes | memoryview, over: threading.Event) -> None:
        """Write all the data, waiting while the pipe is full, unless `over` is set first."""
        rest = memoryview(data)
        while rest and not over.is_set():
            try:
                with self._lock:
                    count = os.write(self.file, rest)
                    self.written += count
                rest = rest[count:]
            except BlockingIOError:
                self._poll.poll(_POLL_MILLISECONDS)

    def close(self) -> None:
        with self._lock:
            if self._final is None:
                self._final = self.written - self._unread()
                os.close(self.file)

    def _unread(self) -> int:
        if not self._is_pipe:
            return 0
        return int(struct.unpack("i", fcntl.ioctl(self.file, termios.FIONREAD, bytes(4)))[0])
