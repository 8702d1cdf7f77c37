"""Lines as readings. Each is passed on or skipped, in order, and never both."""

from collections.abc import Callable, Iterable

from rbnb.devices.lines.format_finder import Finder, Form, Shape, Wait
from rbnb.devices.lines.named_formats import Pairs
from rbnb.devices.lines.splitter import Line
from rbnb.devices.readings.fields import Fields, Unreadable

_MAX_HELD = 100


class Reader:
    """Lines that no form has read are held, since those after them may show a form."""

    def __init__(
        self,
        finder: Finder,
        use: Callable[[Line, Fields | None], object],
        skip: Callable[[Line, str], object],
    ) -> None:
        """`use` may raise `Unreadable`."""
        self.form: Form | None = None
        self.ever_read = False
        self._finder = finder
        self._use = use
        self._skip = skip
        self._shape: Shape | None = None
        self._read = 0  # by this form
        self._held: list[tuple[Line, str]] = []  # each with why it was refused

    @property
    def held_since(self) -> int | None:
        """When the newest of the held lines arrived."""
        return self._held[-1][0].arrival if self._held else None

    def take(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._take(line)
            if len(self._held) >= _MAX_HELD:
                self.settle(Wait.NOT)
                self._release(len(self._held) - _MAX_HELD // 2)
        self.settle(Wait.NOT)

    def settle(self, wait: Wait) -> None:
        """Look for a form in the held lines."""
        while self._held:
            rivalled = self._shape if self._read > 1 or wait is not Wait.NOT else None
            lines = [line for line, _ in self._held]
            # A form that rests on one line gives way to two, but not to another one.
            if self.form and not rivalled and len(lines) < 2:
                break
            if not (found := self._finder.find(lines, wait, rivalled)):
                break
            self._shape, self.form, self._read = found.shape, found.form, 0
            self.ever_read = True
            self._finder.earlier[found.shape] = found.form
            self._held = []
            at = lines.index(found.first)
            for line in lines[:at]:
                if line is not found.header:
                    half = "it may be only the end of a line" if line.start else ""
                    self._skip(line, line.fault or half or "it comes before the data")
            self._take(found.first)
            self._release(len(self._held))
            for line in lines[at + 1 :]:
                self._take(line)
        if wait is Wait.OVER:
            self._release(len(self._held))
            self.form, self._shape, self._read = None, None, 0

    def _take(self, line: Line) -> None:
        if not (form := self.form) or line.fault:
            self._held.append((line, line.fault))
            return
        try:
            fields = form.read(line.text)
        except Unreadable as error:
            self._held.append((line, str(error)))
            return
        held, self._held = self._held, []
        for earlier, why in held:
            if isinstance(form, Pairs) and form.knows(earlier.text):  # its new name has come again
                self._take(earlier)
            else:
                self._held.append((earlier, why))
            self._release(len(self._held))
        self._read += 1
        try:
            self._use(line, fields)
        except Unreadable as error:
            self._skip(line, str(error))

    def _release(self, count: int) -> None:
        for line, why in self._held[: max(count, 0)]:
            self._skip(line, why or self._finder.why_not(line))
        del self._held[: max(count, 0)]
