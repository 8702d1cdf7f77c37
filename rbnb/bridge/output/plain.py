"""Stores a plain program's stdout as raw samples, lines or blobs, however the reads cut it."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rbnb.bridge.graph.payload_types import PayloadType
from rbnb.bridge.graph.spec import BYTE_ORDERS, Module
from rbnb.bridge.output.ring_writer import ModuleWriter
from rbnb.bridge.report import Report
from rbnb.bridge.timing.input_log import PLAIN_INPUT
from rbnb.bridge.timing.line_matcher import LineMatcher, MatchedLine
from rbnb.bridge.timing.timestamper import InputHistory, Timestamper
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.errors import InvalidArgument

MAX_LINE_BYTES = 1 << 20

# The number of an input sample, with which each line starts under the timing rule "count".
_COUNT = re.compile(r"\s*(\d{1,18})(?![^\s,;:])")
_BETWEEN_NUMBERS = re.compile(r"\s*[,;]\s*|\s+")
# The most samples in a frame with explicit times, which take more room than small samples do.
_MAX_TIMED_SAMPLES = 1 << 16


@dataclass(eq=False)
class PlainOutput:
    """Cuts the stdout of one plain process into frames, times them, and stores them."""

    module: Module
    writer: ModuleWriter
    history: InputHistory
    report: Report
    first_input: Callable[[], PayloadType | None]  # the type of the first input, once there is one
    input_is_finite: Callable[[], bool]

    def __post_init__(self) -> None:
        (output,) = self.module.outputs
        assert output.channel
        # Set for as long as each line of output has repeated a line of input.
        self._matcher: LineMatcher | None = None
        self._out = self.writer.channel_writer(output.channel)
        self._out.gap = self._out.last_frame >= 0  # after a restart, begin a new run
        self._payload = output.payload
        self._timestamper: Timestamper | None = None
        self._rest = bytearray()  # bytes that do not yet fill a sample or a frame
        self._partial_line = b""  # the start of a line whose end has not come yet
        self._seen_first_line = self._has_samples = False

    def feed(self, data: bytes) -> bool:
        """Store what `data` completes. Return True, since a plain program writes no commands."""
        timestamper = self._timestamper = self._timestamper or self._begin()
        timestamper.select_input()
        if self._matcher:
            self._match(self._matcher, self._split_lines(data), timestamper)
        elif self._writes_lines:
            self._put_lines(self._split_lines(data), timestamper)
        else:
            self._put_raw(data, timestamper)
        if not self._matcher:
            timestamper.check_lag(self._held_samples)
        return True

    def on_pause(self) -> None:
        """Store the lines that the matcher has held too long. Called when stdout goes quiet."""
        if self._matcher and self._timestamper:
            lines = self._matcher.release_if_overdue(is_live=not self.input_is_finite())
            self._put_matched(lines, self._timestamper)

    def on_idle(self) -> None:
        """Check the timing, now that the process has read all its input and is silent."""
        if self._matcher:
            self._matcher.on_idle()
        elif self._timestamper and not self._timestamper.rate:  # audio programs hold a buffer back
            self._timestamper.on_idle(self._held_samples)

    def end(self, *, cut_short: bool) -> None:
        """Store all that was held back. Unless the process was `cut_short`, check the timing."""
        if self._timestamper is None:
            return
        if self._partial_line:
            self.feed(b"\n")
        if self._matcher:
            self._put_matched(self._matcher.release(), self._timestamper)
        self._put_raw(b"", self._timestamper, last=True)
        if self._rest:
            size = self._payload.sample.itemsize
            why = f"its output ends after {len(self._rest)} of a sample's {size} bytes"
            self.writer.keep_unfit(self._out.channel, bytes(self._rest), why)
        if self._matcher and not cut_short:
            self._matcher.on_idle()
        elif not cut_short:
            self._timestamper.end()

    @property
    def _writes_lines(self) -> bool:
        return self._payload.is_lines(self.module.lines)

    @property
    def _held_samples(self) -> int:
        """How many whole samples are waiting to fill a frame."""
        numbers = self._payload.dtype not in STRING_DTYPES
        return len(self._rest) // self._payload.sample.itemsize if numbers else 0

    def _begin(self) -> Timestamper:
        """Complete the output's type from the input's, and return the output's timestamper.

        This is called at the first output. It guesses the timing rule, and sets up the line matcher
        if the program may be one that drops lines.
        """
        module, payload, given = self.module, self._payload, self.first_input()
        if payload.dtype is None:
            if given is None:
                raise InvalidArgument("it wrote before it had any input, so give its output's type")
            shape = given.shape if payload.shape is None else payload.shape
            payload = replace(payload, dtype=given.dtype, shape=shape)
            self._out.describe(payload)
        if payload.dtype not in STRING_DTYPES:
            payload = replace(payload, order=payload.order or BYTE_ORDERS[module.byte_order])
        self._payload = payload
        # Guess one output for each input if lines answer lines, or numbers answer numbers. Blobs
        # are cut wherever a read ends, so their count means nothing.
        fed_lines = given is not None and given.is_lines(module.lines)
        self._out.may_go_back = fed_lines and module.times_each_line
        if payload.dtype == "text":
            in_order = fed_lines
        else:
            in_order = "blob" not in (payload.dtype, given and given.dtype)
        channel, rule = self._out.channel, "order" if in_order else "latest"
        timestamper = Timestamper(module, self.history, self.report, channel, guess=rule)
        if timestamper.is_guessing and fed_lines and self._writes_lines and not payload.rate:
            self._matcher = LineMatcher(self.history.logs[PLAIN_INPUT], self._warn_of_equal_lines)
        return timestamper

    def _warn_of_equal_lines(self) -> None:
        self.report.warn_once(
            "equal lines",
            f"{self._out.channel} has only some of several equal lines of its input, and gives"
            " them the times of the first; `every` or `timing` gives another rule",
        )

    def _match(self, matcher: LineMatcher, texts: list[str], timestamper: Timestamper) -> None:
        """Store lines through the matcher. Stop using it once a line repeats no input."""
        self._put_matched(matcher.feed(texts), timestamper)
        if not matcher.saw_new_line:
            self.on_pause()
            return
        self._matcher = None
        if matcher.drops_lines:
            timestamper.reject_guess(
                "lacks some lines of its input, and has others that are not from there"
            )

    def _put_matched(self, lines: list[MatchedLine], timestamper: Timestamper) -> None:
        """Store matched lines, and skip the times of the input that the program left out."""
        texts = list[str]()
        for text, left_out in lines:
            if left_out:
                self._put_lines(texts, timestamper)
                self._put_raw(b"", timestamper, last=True)  # samples that wait for a full frame
                timestamper.skip(left_out)
                texts = []
            texts.append(text)
        self._put_lines(texts, timestamper)

    def _put_lines(self, lines: list[str], timestamper: Timestamper) -> None:
        if self._payload.dtype == "text":
            for line in lines:
                self._put_line(line, timestamper)
        else:
            self._put_lines_of_numbers(lines, timestamper)

    def _split_lines(self, data: bytes) -> list[str]:
        """Return the lines that `data` completes, decoded and without their endings."""
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        if len(self._partial_line) > MAX_LINE_BYTES:
            self.report.warn_once(
                "long line", f"a line of over {MAX_LINE_BYTES >> 20} MiB is split"
            )
            lines.append(self._partial_line)
            self._partial_line = b""
        if lines and not self._seen_first_line:
            self._seen_first_line, lines[0] = True, lines[0].removeprefix(BOM_UTF8)
        return [line.removesuffix(b"\r").decode(errors="backslashreplace") for line in lines]

    def _put_line(self, line: str, timestamper: Timestamper) -> None:
        if self.module.timing == "count":
            found = _COUNT.match(line)
            if not found or (time := timestamper.time_of_item(int(found[1]))) is None:
                self.report.fault(
                    "lines with no sample",
                    f"the line {line[:60]!r} does not start with the count of a sample that it was"
                    " fed; it takes the time of the line before",
                )
                is_first = self._out.last_frame < 0
                time = timestamper.time_of_item(0) if is_first else self._out.last_time
        else:
            time = timestamper.next()
        self._out.put(line, time)

    def _put_lines_of_numbers(self, lines: list[str], timestamper: Timestamper) -> None:
        """Parse a sample from each line and store it. Other lines are kept as unfit."""
        sample, good = self._payload.sample, list[bytes]()
        read = {"f": float, "c": complex}.get(sample.base.kind, int)
        for line in filter(str.strip, lines):
            try:
                numbers = [*map(read, _BETWEEN_NUMBERS.split(line.strip()))]
                with np.errstate(over="raise"):
                    good.append(np.array(numbers, sample.base).reshape(sample.shape).tobytes())
            except (ValueError, ArithmeticError):
                why = f"the line {line[:60]!r} is not one sample of {self._payload}"
                self.writer.keep_unfit(self._out.channel, line.encode(), why)
                # A bad line before the first sample is taken for a heading. A later one stands for
                # a lost sample, whose time must be skipped.
                if good or self._has_samples:
                    self._put_raw(b"".join(good), timestamper, last=True)
                    good.clear()
                    timestamper.skip()
                    self._out.missing += 1
        self._put_raw(b"".join(good), timestamper)

    def _put_raw(self, data: bytes, timestamper: Timestamper, *, last: bool = False) -> None:
        """Store the whole frames that `data` completes. With `last`, store a short one too."""
        blobs = self._payload.dtype in STRING_DTYPES
        self._has_samples |= bool(data)
        unit, size = 1 if blobs else self._payload.sample.itemsize, self.module.frame_size
        step = unit * (1 if last else size or 1)
        if self._rest or len(data) % step:
            self._rest += data
            whole = len(self._rest) // step * step
            data = bytes(memoryview(self._rest)[:whole])
            del self._rest[:whole]
        step = unit * size if size else len(data) or 1
        for start in range(0, len(data), step):
            frame = data[start : start + step]
            if blobs:
                self._out.put(frame, timestamper.next())
            else:
                self._put_samples(np.frombuffer(frame, self._payload.sample), timestamper)

    def _put_samples(self, values: np.ndarray, timestamper: Timestamper) -> None:
        """Store numbers as runs if they have a rate, or else each with its own time."""
        module, out, rate = self.module, self._out, self._payload.rate
        if rate or timestamper.rate:
            for count, own_rate, start in timestamper.place_run(len(values), rate, whole=False):
                first = module.anchor if out.last_frame < 0 else None
                out.put_run(values[:count], own_rate, first if start is None else start)
                values = values[count:]
            return
        for at in range(0, len(values), _MAX_TIMED_SAMPLES):
            part = values[at : at + _MAX_TIMED_SAMPLES]
            out.put_with_times(part, [timestamper.next() for _ in range(len(part))])
