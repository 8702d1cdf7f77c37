"""Splits a stream of bytes into lines, wherever the reads happen to cut it."""

from dataclasses import dataclass
from typing import Literal

from rbnb.devices.readings.fields import to_text
from rbnb.devices.readings.tally import quoted

MAX_LINE_BYTES = 1 << 20

# How the input began, which says whether its first line is whole. A port that was quiet after it
# was opened was between lines, and a busy one may have been within a line.
Start = Literal["file", "quiet port", "busy port"]


@dataclass(slots=True)
class InputLine:
    """One line of input, with its time of arrival by the steady clock."""

    number: int
    arrival: int
    data: bytes
    text: str  # empty if it has a fault
    # Why the line cannot be read at all, if it cannot.
    fault: str = ""
    start: Start | None = None  # set only for the first line after the input was opened

    def __str__(self) -> str:
        return f"line {self.number:,}, {quoted(self.text or self.data)}"


class LineSplitter:
    """Splits bytes at CR, LF or both, decodes the lines, and marks those that are unusable."""

    def __init__(self, encoding: str) -> None:
        self.start: Start | None = "file"  # None once the first line has come
        self.bytes = 0  # received so far
        self._encoding = encoding
        self._number = 0
        self._rest = b""  # the start of a line whose end has not come yet
        self._overlong = False  # the current line is too long, so its rest is discarded
        self._ended_in_cr = False  # so an LF at the start of the next read ends no further line

    @property
    def between_lines(self) -> bool:
        return not (self._rest or self._overlong)

    def take(self, data: bytes, arrival: int) -> list[InputLine]:
        """Return the lines that these bytes complete, other than blank ones."""
        self.bytes += len(data)
        if self._ended_in_cr:
            data = data.removeprefix(b"\n")
        self._ended_in_cr = data.endswith(b"\r")
        parts = (self._rest + data).splitlines()
        self._rest = parts.pop() if parts and not data.endswith((b"\r", b"\n")) else b""
        if self._overlong and parts:
            self._overlong = False
            del parts[0]
        if self._overlong:
            self._rest = b""
        elif len(self._rest) > MAX_LINE_BYTES:
            parts.append(self._rest)
            self._rest, self._overlong = b"", True
        return [line for part in parts if (line := self._line(part, arrival))]

    def end(self, arrival: int, *, cut: bool) -> list[InputLine]:
        """Return the last line, which has no line end.

        If the input was `cut`, it is marked unusable.
        """
        line = self._line(self._rest, arrival) if self._rest else None
        self._rest, self._overlong = b"", False
        if line and cut:
            line.text, line.fault = "", "it is cut off"
        return [line] if line else []

    def _line(self, data: bytes, arrival: int) -> InputLine | None:
        """Number and decode a line. Returns None for a blank one."""
        self._number += 1
        start, self.start = self.start, None
        if len(data) > MAX_LINE_BYTES:
            fault = f"it is over {MAX_LINE_BYTES >> 20} MiB long"
            return InputLine(self._number, arrival, data[:100], "", fault)
        # A board that resets pulls its wire low, which reads as zeros.
        if (text := to_text(data.lstrip(b"\0"), self._encoding)) is None:
            fault = f"it is not {self._encoding} text"
            return InputLine(self._number, arrival, data[:100], "", fault)
        text = text.removeprefix("\N{BYTE ORDER MARK}")
        return InputLine(self._number, arrival, data, text, "", start) if text.strip() else None
