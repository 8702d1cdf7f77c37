"""What waits to be written to a module's stdin, and the thread that writes it to one process.

- The pipe gets only what the process reads in a moment. So a skip-ahead input stays fresh, and
  the quit does not queue behind a minute of work.
- A portion is kept until it has been read. What a process leaves unread goes to the next one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic

from rbnb.bridge.input.chunks import StdinChunk
from rbnb.system.pipes import PIPE_BYTES, Pipe

_MAX_WAITING_BYTES, _MAX_WAITING_PORTIONS = 1 << 20, 4096
MAX_COMMANDS = 256
MAX_COMMAND_BYTES = 64 << 10

_QUICK_SECONDS, _SLOW_SECONDS = 0.05, 0.2
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.0002, 0.02


class StdinQueue:
    """One for a module, across its restarts. `changed` guards all but `room`, the feeder's."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.portions = deque[StdinChunk]()
        self.commands = deque[bytes](maxlen=MAX_COMMANDS)
        self.nbytes = 0
        self.room = 1  # how much the process takes in a moment
        self.hungry = False  # it has read all there is
        self.ended = False  # nothing more will come
        self.abandoned = False
        self.refused = False  # it has dropped something, because of its end

    def put(self, portions: Iterable[StdinChunk]) -> None:
        """Each is made only when there is room for the one before."""
        for portion in portions:
            with self.changed:
                self.changed.wait_for(self._has_room)
                if self.ended:
                    self.refused = True
                    return
                self.portions.append(portion)
                self.nbytes += len(portion.data)
                self.hungry = False
                self.changed.notify_all()

    def put_command(self, packet: bytes) -> bool:
        """Never waits, or two modules could block each other. False if the oldest had to go."""
        with self.changed:
            fits = len(self.commands) < MAX_COMMANDS
            self.commands.append(packet)
            self.changed.notify_all()
        return fits

    def await_hunger(self) -> int:
        """Returns how many bytes are worth putting."""
        with self.changed:
            self.changed.wait_for(lambda: self.hungry or self.ended)
            return self.room

    def end(self, *, abandon: bool = False) -> None:
        with self.changed:
            self.ended = True
            if abandon:
                self.refused |= bool(self.portions)
                self.abandoned, self.nbytes = True, 0
                self.portions.clear()
                self.commands.clear()
            self.changed.notify_all()

    def take(self) -> list[StdinChunk]:
        taken, left = [], self.room
        while self.portions and left > 0:
            head, rest = self.portions.popleft().split(left)
            if rest:
                self.portions.appendleft(rest)
            taken.append(head)
            left -= len(head.data)
        self.nbytes -= self.room - left
        self.changed.notify_all()
        return taken

    def give_back(self, portions: list[StdinChunk]) -> None:
        with self.changed:
            self.room, self.hungry = 1, False
            if not self.abandoned:
                self.portions.extendleft(reversed(portions))
                self.nbytes += sum(len(each.data) for each in portions)

    def _has_room(self) -> bool:
        few = len(self.portions) < _MAX_WAITING_PORTIONS
        return (few and self.nbytes < _MAX_WAITING_BYTES) or self.ended


class StdinFeeder:
    """Writes an inlet to one process. At its end comes `farewell` or, with none, end of file."""

    def __init__(
        self,
        inlet: StdinQueue,
        pipe: Pipe,
        farewell: bytes,
        enter: Callable[[StdinChunk, int], object],
        record: Callable[[bytes | memoryview], object],
    ) -> None:
        self._inlet = inlet
        self._pipe = pipe
        self._farewell = farewell
        self._enter = enter
        self._record = record
        self._unread = deque[tuple[int, StdinChunk]]()  # with where each starts in the pipe
        self._data_end = 0
        self._over = threading.Event()
        self.done = False  # it has written the end, or no one reads any more

    @property
    def backed_up(self) -> bool:
        """Samples wait for the process. Commands do not count, since sources may read nothing."""
        return bool(self._inlet.portions) or self._pipe.read < self._data_end

    @property
    def read(self) -> int:
        return self._pipe.read

    @property
    def awaits_reading(self) -> bool:
        return self.backed_up or (self._inlet.ended and self.read < self._pipe.written)

    def run(self) -> None:
        try:
            while self._feed():
                pass
            # A module that then reads the farewell is through with all that came before.
            self._await_reading(0)
            self._pipe.write(self._farewell, self._over)
            if not self._farewell:
                self._pipe.close()
        except BrokenPipeError:
            pass
        finally:
            self.done = True

    def stop(self) -> None:
        self._over.set()
        with self._inlet.changed:
            self._inlet.changed.notify_all()

    def give_back(self) -> None:
        """Once `run` has returned. An item that the process has begun to read is spent."""
        read, left = self._pipe.read, []
        for start, portion in self._unread:
            if rest := portion.split(read - start)[1] if start < read else portion:
                left.append(rest)
        self._inlet.give_back(left)

    def _feed(self) -> bool:
        inlet, pipe = self._inlet, self._pipe
        with inlet.changed:
            while not (inlet.portions or inlet.commands or inlet.ended or self._over.is_set()):
                inlet.hungry = True
                inlet.changed.notify_all()
                inlet.changed.wait()
            if self._over.is_set() or not (inlet.portions or inlet.commands):
                return False
            parts: list[bytes | memoryview] = [*inlet.commands]
            inlet.commands.clear()
            portions, room = inlet.take(), inlet.room
            offset = pipe.written + sum(map(len, parts))
            for portion in portions:
                self._unread.append((offset, portion))
                parts.append(portion.data)
                self._data_end = offset = offset + len(portion.data)
        for start, portion in list(self._unread)[len(self._unread) - len(portions) :]:
            if portion.marks is not None:
                self._enter(portion, start)
        data, began = parts[0] if len(parts) == 1 else b"".join(parts), monotonic()
        self._record(data)
        pipe.write(data, self._over)
        self._await_reading(room // 2)
        took = monotonic() - began
        if took > _SLOW_SECONDS:
            inlet.room = max(room // 4, 1)
        elif took < _QUICK_SECONDS and len(data) >= room:
            inlet.room = min(2 * len(data), PIPE_BYTES // 2)
        return True

    def _await_reading(self, left: int) -> None:
        """No event tells of a pipe that is nearly empty, so this looks."""
        pipe, pause = self._pipe, _FIRST_LOOK_SECONDS
        while pipe.written - (read := pipe.read) > left and not self._inlet.abandoned:
            if pipe.broken:
                raise BrokenPipeError
            if self._over.wait(pause):
                break
            pause = min(1.5 * pause, _LAST_LOOK_SECONDS)
        while self._unread and self._unread[0][0] + len(self._unread[0][1].data) <= read:
            self._unread.popleft()
