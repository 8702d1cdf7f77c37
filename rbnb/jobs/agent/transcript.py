"""Collects an attempt's output within the limit on its size."""

import codecs
import threading

from rbnb.model.jobs import MAX_OUTPUT_BYTES, output_cost

_TAIL_BYTES = 64 << 10
# This leaves room for the overhead of the last piece, and for the note on what is left out.
_HEAD_BYTES = MAX_OUTPUT_BYTES - _TAIL_BYTES - 256
_MAX_LAST_LINE = 300


class Transcript:
    """Offers the start of the output as it comes, and its end once the attempt is over.

    If the output is too long, the middle is left out.
    """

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
        return lines[-1].strip()[:_MAX_LAST_LINE] if lines else ""

    def write(self, data: bytes, *, final: bool = False) -> None:
        text = self._decoder.decode(data, final).encode()
        with self._lock:
            self._ending = (self._ending + text)[-4 * _MAX_LAST_LINE :]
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
        """Return the pieces from number `first` on. Output since the last call is one piece."""
        with self._lock:
            if self._fresh:
                self._pieces.append(piece := self._fresh.decode())
                self._room, self._fresh = self._room - output_cost(piece), b""
            return self._pieces[first:]
