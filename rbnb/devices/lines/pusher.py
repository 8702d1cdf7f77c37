"""From the bytes of an input to the frames of a source."""

from collections.abc import Iterable

from rbnb.devices.lines.delimited_format import REPEATED, Table
from rbnb.devices.lines.fixed_rate import Counting
from rbnb.devices.lines.format_finder import Finder, Wait
from rbnb.devices.lines.inputs import Event
from rbnb.devices.lines.parser import Reader
from rbnb.devices.lines.splitter import Line, Splitter
from rbnb.devices.readings.fields import Fields
from rbnb.devices.readings.tally import Tally
from rbnb.devices.readings.time_field import Stamps
from rbnb.devices.readings.writer import Intake
from rbnb.model.times import SECOND

SKIPPED = "lines skipped"

# A first line waits this long for a second, so that a device at 1 Hz is judged by two.
PATIENCE = 12 * SECOND // 10
_PATIENCE_WITH_NOISE = 5 * SECOND


class Pusher:
    def __init__(
        self,
        intake: Intake,
        tally: Tally,
        finder: Finder,
        timing: Stamps | Counting,
        encoding: str = "utf-8",
        advice: str = "",
    ) -> None:
        """`advice` is for when nothing can be read."""
        self._intake = intake
        self._tally = tally
        self._stamps = timing if isinstance(timing, Stamps) else None
        self._counting = timing if isinstance(timing, Counting) else None
        self._advice = advice
        self._splitter = Splitter(encoding)
        self._reader = Reader(finder, self._use, self._skip)
        self._names: list[str] | None = None  # of the table that was read last
        self._waited: int | None = None  # for the lines that were held since then
        self._first_arrival: int | None = None

    def run(self, arrivals: Iterable[bytes | Event]) -> None:
        splitter, reader, counting = self._splitter, self._reader, self._counting
        for each in arrivals:
            now = self._intake.now()
            if isinstance(each, bytes):
                self._first_arrival = self._first_arrival or now
                reader.take(splitter.take(each, now))
                if counting:
                    counting.offer()
            elif each is Event.OPENED:
                splitter.start = "busy port"
            elif each is Event.PAUSE:
                if splitter.start == "busy port" and splitter.between_lines:
                    splitter.start = "quiet port"
                if counting:
                    counting.flush()
            else:
                reader.take(splitter.end(now, cut=each is Event.CUT))
                reader.settle(Wait.OVER)
                if counting:
                    counting.interrupt()
            self._attend(now)
        if counting:
            counting.end()

    def why_nothing(self) -> str:
        if not (count := self._splitter.bytes):
            return "no bytes came"
        if self._reader.ever_read:
            return "no line had a value that its channel could take"
        return f"no line of data was found in {count:,} bytes{self._advice}"

    def _attend(self, now: int) -> None:
        since = self._reader.held_since
        if since and since != self._waited and now - since > PATIENCE:
            self._waited = since
            self._reader.settle(Wait.LONG)
        first = self._first_arrival
        if first and now - first > _PATIENCE_WITH_NOISE and not self._reader.ever_read:
            self._tally.remark("nothing", f"so far, {self.why_nothing()}")

    def _use(self, line: Line, fields: Fields | None) -> None:
        form = self._reader.form
        if isinstance(form, Table) and form.names is not self._names:
            self._meet(form, line)
        if fields is None:
            return
        if self._counting:
            self._counting.add(fields, line.arrival)
        elif self._stamps:
            time = self._stamps.take(fields, self._intake.date_of(line.arrival))
            self._intake.store(fields, line.arrival, time)

    def _meet(self, table: Table, line: Line) -> None:
        names = ", ".join(table.names[:10]) + ", …" * (len(table.names) > 10)
        if self._names is None and table.names[0] == "col1" and table.header is None:
            self._tally.tell(f"no header came, so the channels are {names}; --columns names them")
        elif self._names not in (None, table.names):
            self._tally.count(
                "changes of columns", f"from line {line.number:,}, the columns are {names}"
            )
        self._names = table.names
        self._intake.texts = {name for name, kind in table.kinds.items() if kind == "text"}
        if self._stamps:
            self._stamps.column_of_dates = table.dates

    def _skip(self, line: Line, why: str) -> None:
        self._tally.count(SKIPPED, f"skipped {line}: {why}")
        if self._counting and why == REPEATED:
            self._counting.interrupt()
        elif self._counting and not line.text.startswith("#"):
            self._counting.skip()
