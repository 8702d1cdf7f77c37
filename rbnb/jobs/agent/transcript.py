"""What an attempt writes, within its cap: the start as it comes, and the end once it is over."""

import codecs
import threading

from rbnb.model.jobs import MAX_OUTPUT_BYTES, output_cost

_TAIL_BYTES = 64 << 10
# With room for the least cost of a last piece, and for the line on what is left out.
_HEAD_BYTES = MAX_OUTPUT_BYTES - _TAIL_BYTES - 256
_LAST_WORDS = 300


class Transcript:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._lock = threading.Lock()
        self._pieces: list[str] = []  # kept, since a new connection needs them again
        self._room = _HEAD_BYTES
        self._fresh = self._tail = self._ending = b""
        self._beyond = 0  # the bytes that found no room in the head

    @property
    def last_line(self) -> str:
        lines = self._ending.decode(errors="ignore").strip().splitlines()
        return lines[-1].strip()[:_LAST_WORDS] if lines else ""

    def write(self, data: bytes, *, final: bool = False) -> None:
        text = self._decoder.decode(data, final).encode()
        with self._lock:
            self._ending = (self._ending + text)[-4 * _LAST_WORDS :]
            room = 0 if self._beyond else max(self._room - len(self._fresh), 0)
            head = text[:room].decode(errors="ignore").encode()  # whole characters
            self._fresh += head
            self._beyond += len(text) - len(head)
            self._tail = (self._tail + text[len(head) :])[-_TAIL_BYTES:]

    def close(self) -> None:
        self.write(b"", final=True)
        with self._lock:
            tail = self._tail.decode(errors="ignore").encode()
            if left_out := self._beyond - len(tail):
                self._fresh += f"\n[{left_out:,} bytes of output are left out]\n".encode()
            self._fresh += tail

    def pieces(self, first: int) -> list[str]:
        with self._lock:
            if self._fresh:
                self._pieces.append(piece := self._fresh.decode())
                self._room, self._fresh = self._room - output_cost(piece), b""
            return self._pieces[first:]
