"""Parses lines into readings.

Each line is either passed on or skipped, in order, and never both.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rbnb.devices.lines.format_finder import FormatFinder, LineFormat, LineShape, Wait
from rbnb.devices.lines.named_formats import PlotterFormat
from rbnb.devices.lines.splitter import InputLine
from rbnb.devices.readings.fields import Fields, Unreadable

_MAX_HELD = 100  # when this many unreadable lines are held, the older half is skipped


@dataclass(eq=False)
class LineParser:
    """Parses lines by the current format, and switches format when the lines call for it.

    Lines that cannot be read are held, since together with later ones they may reveal a format.
    """

    finder: FormatFinder
    use: Callable[[InputLine, Fields | None], object]  # gets each reading; may raise `Unreadable`
    skip: Callable[[InputLine, str], object]  # gets each other line, and why it is skipped

    def __post_init__(self) -> None:
        self.line_format: LineFormat | None = None
        self.ever_read = False
        self._shape: LineShape | None = None
        self._lines_read = 0  # lines that the current format has read
        self._held: list[tuple[InputLine, str]] = []  # each with the reason why it was refused

    @property
    def held_since(self) -> int | None:
        """When the newest of the held lines arrived."""
        return self._held[-1][0].arrival if self._held else None

    def take(self, lines: Iterable[InputLine]) -> None:
        """Parse new lines, and look for a format in those that cannot be read."""
        for line in lines:
            self._take(line)
            if len(self._held) >= _MAX_HELD:
                self.find_format(Wait.NOT)
                self._skip_held(keep=_MAX_HELD // 2)
        self.find_format(Wait.NOT)

    def find_format(self, wait: Wait) -> None:
        """Look for a format in the held lines, and if there is one, parse them with it."""
        while self._held:
            current = self._shape if self._lines_read > 1 or wait is not Wait.NOT else None
            lines = [line for line, _ in self._held]
            # A format that has read only one line gives way to two lines of another, not to one.
            if self.line_format and not current and len(lines) < 2:
                break
            if not (found := self.finder.find(lines, wait, current)):
                break
            self._shape, self.line_format, self._lines_read = found.shape, found.line_format, 0
            self.ever_read = True
            self.finder.earlier[found.shape] = found.line_format
            self._held = []
            at = lines.index(found.first)
            for line in lines[:at]:
                if line is not found.header:
                    half = "it may be only the end of a line" if line.start else ""
                    self.skip(line, line.fault or half or "it comes before the data")
            self._take(found.first)
            self._skip_held()
            for line in lines[at + 1 :]:
                self._take(line)
        if wait is Wait.OVER:
            self._skip_held()
            self.line_format, self._shape, self._lines_read = None, None, 0

    def _take(self, line: InputLine) -> None:
        """Parse one line, or hold it. If it parses, earlier held lines are read or skipped."""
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
            self._skip_held()
        self._lines_read += 1
        try:
            self.use(line, fields)
        except Unreadable as error:
            self.skip(line, str(error))

    def _skip_held(self, keep: int = 0) -> None:
        """Give up on the held lines, except for the newest `keep`."""
        while len(self._held) > keep:
            line, why = self._held.pop(0)
            self.skip(line, why or self.finder.why_not(line))
