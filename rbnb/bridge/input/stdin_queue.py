"""Queues the input of a module, and writes it to the stdin of one process at a time.

- Each write is only as large as the process reads in about a tenth of a second. So an input that
  skips ahead stays fresh, and Taskbus's quit message does not wait behind a full pipe.
- A chunk is kept until the process has read it. What one process leaves unread goes to the next.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic

from rbnb.bridge.input.chunks import StdinChunk
from rbnb.system.backoff import Backoff
from rbnb.system.pipes import PIPE_BYTES, Pipe

_MAX_WAITING_BYTES, _MAX_WAITING_CHUNKS = 1 << 20, 4096
MAX_COMMANDS = 256
MAX_COMMAND_BYTES = 64 << 10

# The size of writes grows if the process reads a write within `_QUICK_SECONDS`, and shrinks if that
# takes longer than `_SLOW_SECONDS`.
_QUICK_SECONDS, _SLOW_SECONDS = 0.05, 0.2
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.0002, 0.02


class StdinQueue:
    """A bounded queue of chunks and Taskbus commands. A module keeps one across its restarts.

    Readers put chunks in, and the current process's `StdinFeeder` takes them out. The condition
    `changed` guards every field but `read_size`, which only the feeder sets.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.chunks = deque[StdinChunk]()
        self.commands = deque[bytes](maxlen=MAX_COMMANDS)
        self.nbytes = 0
        self.read_size = 1  # bytes in the next write, adapted to how fast the process reads
        self.drained = False  # the feeder is waiting for more
        self.ended = False  # nothing more will come
        self.abandoned = False  # the queue has ended, and its contents were dropped
        self.refused = False  # some input was dropped, because the queue had ended

    def put(self, chunks: Iterable[StdinChunk]) -> None:
        """Queue chunks, and block while the queue is full.

        Given a generator, each chunk is encoded only once the one before is queued, which bounds
        memory.
        """
        for chunk in chunks:
            with self.changed:
                self.changed.wait_for(self._has_room)
                if self.ended:
                    self.refused = True
                    return
                self.chunks.append(chunk)
                self.nbytes += len(chunk.data)
                self.drained = False
                self.changed.notify_all()

    def put_command(self, packet: bytes) -> bool:
        """Queue a command, and return False if that pushed out the oldest one.

        This never waits, or two modules that send each other commands could deadlock.
        """
        with self.changed:
            fits = len(self.commands) < MAX_COMMANDS
            self.commands.append(packet)
            self.changed.notify_all()
        return fits

    def wait_until_drained(self) -> int:
        """Wait until the feeder needs more, and return how many bytes are worth putting."""
        with self.changed:
            self.changed.wait_for(lambda: self.drained or self.ended)
            return self.read_size

    def end(self, *, abandon: bool = False) -> None:
        """Take no more input. With `abandon`, also drop what is queued."""
        with self.changed:
            self.ended = True
            if abandon:
                self.refused |= bool(self.chunks)
                self.abandoned, self.nbytes = True, 0
                self.chunks.clear()
                self.commands.clear()
            self.changed.notify_all()

    def take(self) -> list[StdinChunk]:
        """Remove about `read_size` bytes, in whole items. The caller must hold `changed`."""
        taken, left = [], self.read_size
        while self.chunks and left > 0:
            head, rest = self.chunks.popleft().split(left)
            if rest:
                self.chunks.appendleft(rest)
            taken.append(head)
            left -= len(head.data)
        self.nbytes -= self.read_size - left
        self.changed.notify_all()
        return taken

    def requeue_unread(self, chunks: list[StdinChunk]) -> None:
        """Put chunks that a process left unread back at the front, for the next process."""
        with self.changed:
            self.read_size, self.drained = 1, False
            if not self.abandoned:
                self.chunks.extendleft(reversed(chunks))
                self.nbytes += sum(len(each.data) for each in chunks)

    def _has_room(self) -> bool:
        few = len(self.chunks) < _MAX_WAITING_CHUNKS
        return (few and self.nbytes < _MAX_WAITING_BYTES) or self.ended


@dataclass(eq=False)
class StdinFeeder:
    """Writes a module's queue to one process, at the speed at which the process reads.

    When the queue has ended, the feeder writes `last_bytes` (Taskbus's quit message), or closes the
    pipe if `last_bytes` is empty. Before each write, it passes each chunk that has times to
    `log_chunk`, with the chunk's offset in the pipe, and passes the bytes to `record`.
    """

    queue: StdinQueue
    pipe: Pipe
    last_bytes: bytes
    log_chunk: Callable[[StdinChunk, int], object]
    record: Callable[[bytes | memoryview], object]

    def __post_init__(self) -> None:
        self._unread = deque[tuple[int, StdinChunk]]()  # each with its offset in the pipe
        self._data_end = 0  # the offset in the pipe at which the last chunk ends
        self._stopped = threading.Event()
        self.done = False  # the end of input is written, or the pipe has no reader any more

    @property
    def backed_up(self) -> bool:
        """Whether samples are waiting for the process to read them.

        Commands do not count, since a source may never read its stdin.
        """
        return bool(self.queue.chunks) or self.pipe.read < self._data_end

    @property
    def has_unread_input(self) -> bool:
        """Whether samples are unread or, once the queue has ended, any bytes in the pipe are."""
        return self.backed_up or (self.queue.ended and self.pipe.read < self.pipe.written)

    def run(self) -> None:
        try:
            while self._feed_once():
                pass
            # Wait for an empty pipe, so that a module which reads the quit message is done with all
            # that came before.
            self._wait_until_read(0)
            self.pipe.write(self.last_bytes, self._stopped)
            if not self.last_bytes:
                self.pipe.close()
        except BrokenPipeError:
            pass
        finally:
            self.done = True

    def stop(self) -> None:
        self._stopped.set()
        with self.queue.changed:
            self.queue.changed.notify_all()

    def requeue_unread(self) -> None:
        """Return the unread chunks to the queue. Call this after `run` has returned.

        An item that the process has begun to read counts as read.
        """
        read, left = self.pipe.read, []
        for start, chunk in self._unread:
            if rest := chunk.split(read - start)[1] if start < read else chunk:
                left.append(rest)
        self.queue.requeue_unread(left)

    def _feed_once(self) -> bool:
        """Write the next commands and chunks, and adapt the size of the next write.

        Returns False when there is nothing more to write.
        """
        queue, pipe = self.queue, self.pipe
        with queue.changed:
            while not (queue.chunks or queue.commands or queue.ended or self._stopped.is_set()):
                queue.drained = True
                queue.changed.notify_all()
                queue.changed.wait()
            if self._stopped.is_set() or not (queue.chunks or queue.commands):
                return False
            parts: list[bytes | memoryview] = [*queue.commands]
            queue.commands.clear()
            chunks, read_size = queue.take(), queue.read_size
            offset = pipe.written + sum(map(len, parts))
            for chunk in chunks:
                self._unread.append((offset, chunk))
                parts.append(chunk.data)
                self._data_end = offset = offset + len(chunk.data)
        for start, chunk in list(self._unread)[len(self._unread) - len(chunks) :]:
            if chunk.time_info is not None:
                self.log_chunk(chunk, start)
        data, began = parts[0] if len(parts) == 1 else b"".join(parts), monotonic()
        self.record(data)
        pipe.write(data, self._stopped)
        self._wait_until_read(read_size // 2)
        took = monotonic() - began
        if took > _SLOW_SECONDS:
            queue.read_size = max(read_size // 4, 1)
        elif took < _QUICK_SECONDS and len(data) >= read_size:
            queue.read_size = min(2 * len(data), PIPE_BYTES // 2)
        return True

    def _wait_until_read(self, left: int) -> None:
        """Wait until at most `left` bytes are unread, and forget the chunks that are read.

        This polls, since no event signals that a pipe is nearly empty.
        """
        pipe, backoff = self.pipe, Backoff(_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS, 1.5)
        while pipe.written - (read := pipe.read) > left and not self.queue.abandoned:
            if pipe.broken:
                raise BrokenPipeError
            if self._stopped.wait(backoff.next_delay()):
                break
        while self._unread and self._unread[0][0] + len(self._unread[0][1].data) <= read:
            self._unread.popleft()
