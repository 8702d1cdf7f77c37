"""The main loop of `rbnb push`, which turns the bytes of an input into the frames of a source."""

from collections.abc import Iterable
from dataclasses import dataclass

from rbnb.devices.lines.delimited_format import REPEATED, DelimitedFormat
from rbnb.devices.lines.fixed_rate import FixedRateWriter
from rbnb.devices.lines.format_finder import FormatFinder, Wait
from rbnb.devices.lines.inputs import InputEvent
from rbnb.devices.lines.parser import LineParser
from rbnb.devices.lines.splitter import InputLine, LineSplitter
from rbnb.devices.readings.fields import Fields
from rbnb.devices.readings.tally import Tally
from rbnb.devices.readings.time_field import TimeFieldReader
from rbnb.devices.readings.writer import ReadingWriter
from rbnb.model.times import SECOND

SKIPPED = "lines skipped"  # a kind of problem, for the tally

# How long a lone line waits for the next one before its format is guessed. A device that sends once
# a second is thus judged by two lines.
_SECOND_LINE_WAIT = 12 * SECOND // 10
_NO_DATA_WAIT = 5 * SECOND  # before the warning that no line could be read


@dataclass(eq=False)
class Pusher:
    """Splits an input into lines, parses them, and stores each reading.

    `timing` says how readings get their times: from a field or their arrival, or by a fixed rate.
    """

    writer: ReadingWriter
    tally: Tally
    finder: FormatFinder
    timing: TimeFieldReader | FixedRateWriter
    encoding: str = "utf-8"
    advice: str = ""  # added to the message for when no line can be read

    def __post_init__(self) -> None:
        self._fixed_rate = self.timing if isinstance(self.timing, FixedRateWriter) else None
        self._splitter = LineSplitter(self.encoding)
        self._parser = LineParser(self.finder, self._use, self._skip)
        self._names: list[str] | None = None  # the column names of the last delimited format
        self._waited: int | None = None  # the `held_since` for which the wait has already run out
        self._first_arrival: int | None = None

    def run(self, arrivals: Iterable[bytes | InputEvent]) -> None:
        """Handle the input's bytes and events until it ends."""
        splitter, parser, fixed_rate = self._splitter, self._parser, self._fixed_rate
        for each in arrivals:
            now = self.writer.now()
            if isinstance(each, bytes):
                self._first_arrival = self._first_arrival or now
                parser.take(splitter.take(each, now))
                if fixed_rate:
                    fixed_rate.flush_if_live()
            elif each is InputEvent.OPENED:
                splitter.start = "busy port"
            elif each is InputEvent.PAUSE:
                if splitter.start == "busy port" and splitter.between_lines:
                    splitter.start = "quiet port"
                if fixed_rate:
                    fixed_rate.flush()
            else:
                parser.take(splitter.end(now, cut=each is InputEvent.CUT))
                parser.find_format(Wait.OVER)
                if fixed_rate:
                    fixed_rate.interrupt()
            self._check_timers(now)
        if fixed_rate:
            fixed_rate.end()

    def why_nothing(self) -> str:
        """Explain why nothing has been stored, for the user."""
        if not (count := self._splitter.bytes):
            return "no bytes came"
        if self._parser.ever_read:
            return "no line had a value that its channel could take"
        return f"no line of data was found in {count:,} bytes{self.advice}"

    def _check_timers(self, now: int) -> None:
        """Guess the format of lines that have waited long, and warn if there is still no data."""
        since = self._parser.held_since
        if since and since != self._waited and now - since > _SECOND_LINE_WAIT:
            self._waited = since
            self._parser.find_format(Wait.LONG)
        first = self._first_arrival
        if first and now - first > _NO_DATA_WAIT and not self._parser.ever_read:
            self.tally.report_once("nothing", f"so far, {self.why_nothing()}")

    def _use(self, line: InputLine, fields: Fields | None) -> None:
        """Store a parsed line. `fields` is None for a new header."""
        line_format = self._parser.line_format
        if isinstance(line_format, DelimitedFormat) and line_format.names is not self._names:
            self._note_columns(line_format, line)
        if fields is None:
            return
        if isinstance(self.timing, FixedRateWriter):
            self.timing.add(fields, line.arrival)
        else:
            time = self.timing.take(fields, self.writer.date_of(line.arrival))
            self.writer.store(fields, line.arrival, time)

    def _note_columns(self, table: DelimitedFormat, line: InputLine) -> None:
        """Report new column names, and pass on which columns hold text and which dates."""
        names = ", ".join(table.names[:10]) + ", …" * (len(table.names) > 10)
        if self._names is None and table.names[0] == "col1" and table.header is None:
            self.tally.report(f"no header came, so the channels are {names}; --columns names them")
        elif self._names not in (None, table.names):
            self.tally.count(
                "changes of columns", f"from line {line.number:,}, the columns are {names}"
            )
        self._names = table.names
        self.writer.texts = {name for name, kind in table.kinds.items() if kind == "text"}
        if isinstance(self.timing, TimeFieldReader):
            self.timing.column_of_dates = table.dates

    def _skip(self, line: InputLine, why: str) -> None:
        """Report a skipped line.

        At a fixed rate, a repeated header means that the device restarted.
        """
        self.tally.count(SKIPPED, f"skipped {line}: {why}")
        if self._fixed_rate and why == REPEATED:
            self._fixed_rate.interrupt()
        elif self._fixed_rate and not line.text.startswith("#"):
            self._fixed_rate.skip()
