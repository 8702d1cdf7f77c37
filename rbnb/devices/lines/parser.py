"""Parses lines into readings.

Each line is either passed on or skipped, in order, and never both.
"""

from collections.abc import Callable, Iterable

from rbnb.devices.lines.format_finder import FormatFinder, LineFormat, LineShape, Wait
from rbnb.devices.lines.named_formats import PlotterFormat
from rbnb.devices.lines.splitter import InputLine
from rbnb.devices.readings.fields import Fields, Unreadable

_MAX_HELD = 100


class LineParser:
    """Parses lines by the current format, and switches format when the lines call for it.

    Lines that cannot be read are held, since together with later ones they may reveal a format.
    """

    def __init__(
        self,
        finder: FormatFinder,
        use: Callable[[InputLine, Fields | None], object],
        skip: Callable[[InputLine, str], object],
    ) -> None:
        """`use` gets each reading, and may raise `Unreadable`. `skip` gets other lines, and why."""
        self.line_format: LineFormat | None = None
        self.ever_read = False
        self._finder = finder
        self._use = use
        self._skip = skip
        self._shape: LineShape | None = None
        self._read = 0  # lines that the current format has read
        self._held: list[tuple[InputLine, str]] = []  # each with the reason why it was refused

    @property
    def held_since(self) -> int | None:
        """When the newest of the held lines arrived."""
        return self._held[-1][0].arrival if self._held else None

    def take(self, lines: Iterable[InputLine]) -> None:
        for line in lines:
            self._take(line)
            if len(self._held) >= _MAX_HELD:
                self.find_format(Wait.NOT)
                self._skip_held(len(self._held) - _MAX_HELD // 2)
        self.find_format(Wait.NOT)

    def find_format(self, wait: Wait) -> None:
        """Look for a format in the held lines, and if there is one, parse them with it."""
        while self._held:
            current = self._shape if self._read > 1 or wait is not Wait.NOT else None
            lines = [line for line, _ in self._held]
            # A format that has read only one line gives way to two lines of another, but not to
            # one.
            if self.line_format and not current and len(lines) < 2:
                break
            if not (found := self._finder.find(lines, wait, current)):
                break
            self._shape, self.line_format, self._read = found.shape, found.line_format, 0
            self.ever_read = True
            self._finder.earlier[found.shape] = found.line_format
            self._held = []
            at = lines.index(found.first)
            for line in lines[:at]:
                if line is not found.header:
                    half = "it may be only the end of a line" if line.start else ""
                    self._skip(line, line.fault or half or "it comes before the data")
            self._take(found.first)
            self._skip_held(len(self._held))
            for line in lines[at + 1 :]:
                self._take(line)
        if wait is Wait.OVER:
            self._skip_held(len(self._held))
            self.line_format, self._shape, self._read = None, None, 0

    def _take(self, line: InputLine) -> None:
        """Parse one line, or hold it. A line that parses releases the held lines before it."""
        if not (line_format := self.line_format) or line.fault:
            self._held.append((line, line.fault))
            return
        try:
            fields = line_format.read(line.text)
        except Unreadable as error:
            self._held.append((line, str(error)))
            return
        held, self._held = self._held, []
        for earlier, why in held:
            # A held line is readable after all, if its new name has now come again.
            if isinstance(line_format, PlotterFormat) and line_format.knows(earlier.text):
                self._take(earlier)
            else:
                self._held.append((earlier, why))
            self._skip_held(len(self._held))
        self._read += 1
        try:
            self._use(line, fields)
        except Unreadable as error:
            self._skip(line, str(error))

    def _skip_held(self, count: int) -> None:
        """Give up on the oldest `count` held lines."""
        for line, why in self._held[: max(count, 0)]:
            self._skip(line, why or self._finder.why_not(line))
        del self._held[: max(count, 0)]
