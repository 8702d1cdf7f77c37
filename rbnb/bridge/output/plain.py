"""A plain program's stdout as frames: raw samples, lines or blobs, however the reads cut them."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import replace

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

_COUNT = re.compile(r"\s*(\d{1,18})(?![^\s,;:])")
_BETWEEN_NUMBERS = re.compile(r"\s*[,;]\s*|\s+")
# Explicit times take more room than small samples do.
_MAX_TIMED_SAMPLES = 1 << 16


class PlainOutput:
    def __init__(
        self,
        module: Module,
        writer: ModuleWriter,
        account: InputHistory,
        report: Report,
        first_input: Callable[[], PayloadType | None],
        is_bounded: Callable[[], bool],
    ) -> None:
        (output,) = module.outputs
        assert output.channel
        self._module = module
        self._writer = writer
        self._account = account
        self._report = report
        self._first_input = first_input
        self._is_bounded = is_bounded
        self._copies: LineMatcher | None = None  # while each line of output has been one of input
        self._outlet = writer.outlet(output.channel)
        self._outlet.gap = self._outlet.last_frame >= 0
        self._payload = output.payload
        self._clock: Timestamper | None = None
        self._rest = bytearray()  # short of a line, a sample or a frame
        self._line = b""  # of numbers, short of its end
        self._begun = self._has_samples = False

    def take(self, data: bytes) -> bool:
        """Returns whether it held samples."""
        clock = self._clock = self._clock or self._begin()
        clock.renew()
        if self._copies:
            self._match(self._copies, self._lines(data), clock)
        elif self._writes_lines:
            self._put_lines(self._lines(data), clock)
        else:
            self._put_raw(data, clock)
        if not self._copies:
            clock.judge(self._held)
        return True

    def pause(self) -> None:
        """It has written nothing for a moment."""
        if self._copies and self._clock:
            self._put_copies(self._copies.overdue(is_live=not self._is_bounded()), self._clock)

    def idle(self) -> None:
        if self._copies:
            self._copies.settle()
        elif self._clock and not self._clock.rate:  # programs for sound hold a block back
            self._clock.settle(self._held)

    def end(self, *, cut_short: bool) -> None:
        if self._clock is None:
            return
        if self._line:
            self.take(b"\n")
        if self._copies:
            self._put_copies(self._copies.conclude(), self._clock)
        self._put_raw(b"", self._clock, last=True)
        if self._rest:
            size = self._payload.sample.itemsize
            why = f"its output ends after {len(self._rest)} of a sample's {size} bytes"
            self._writer.keep_unfit(self._outlet.channel, bytes(self._rest), why)
        if self._copies and not cut_short:
            self._copies.settle()
        elif not cut_short:
            self._clock.end()

    @property
    def _writes_lines(self) -> bool:
        return self._payload.is_lines(self._module.lines)

    @property
    def _held(self) -> int:
        numbers = self._payload.dtype not in STRING_DTYPES
        return len(self._rest) // self._payload.sample.itemsize if numbers else 0

    def _begin(self) -> Timestamper:
        module, payload, given = self._module, self._payload, self._first_input()
        if payload.dtype is None:
            if given is None:
                raise InvalidArgument("it wrote before it had any input, so give its output's type")
            shape = given.shape if payload.shape is None else payload.shape
            payload = replace(payload, dtype=given.dtype, shape=shape)
            self._outlet.describe(payload)
        if payload.dtype not in STRING_DTYPES:
            payload = replace(payload, order=payload.order or BYTE_ORDERS[module.byte_order])
        self._payload = payload
        # Blobs are cut by chance. Lines answer lines, and numbers answer numbers.
        fed_lines = given is not None and given.is_lines(module.lines)
        if payload.dtype == "text":
            in_order = fed_lines
        else:
            in_order = "blob" not in (payload.dtype, given and given.dtype)
        title, rule = self._outlet.channel, "order" if in_order else "latest"
        clock = Timestamper(module, self._account, self._report, title, 0, rule)
        if clock.is_guessing and fed_lines and self._writes_lines and not payload.rate:
            self._copies = LineMatcher(self._account.ledgers[PLAIN_INPUT], self._doubt_copies)
        return clock

    def _doubt_copies(self) -> None:
        self._report.warn(
            "equal lines",
            f"{self._outlet.channel} has only some of several equal lines of its input, and gives"
            " them the times of the first; `every` or `timing` gives another rule",
        )

    def _match(self, copies: LineMatcher, texts: list[str], clock: Timestamper) -> None:
        self._put_copies(copies.take(texts), clock)
        if not copies.is_over:
            self.pause()
            return
        self._copies = None
        if copies.picks:
            clock.disprove("lacks some lines of its input, and has others that are not from there")

    def _put_copies(self, lines: list[MatchedLine], clock: Timestamper) -> None:
        texts = list[str]()
        for text, left_out in lines:
            if left_out:
                self._put_lines(texts, clock)
                self._put_raw(b"", clock, last=True)  # samples that wait for a full frame
                clock.skip(left_out)
                texts = []
            texts.append(text)
        self._put_lines(texts, clock)

    def _put_lines(self, lines: list[str], clock: Timestamper) -> None:
        if self._payload.dtype == "text":
            for line in lines:
                self._put_line(line, clock)
        else:
            self._put_lines_of_numbers(lines, clock)

    def _lines(self, data: bytes) -> list[str]:
        *lines, self._line = (self._line + data).split(b"\n")
        if len(self._line) > MAX_LINE_BYTES:
            self._report.warn("long line", f"a line of over {MAX_LINE_BYTES >> 20} MiB is split")
            lines.append(self._line)
            self._line = b""
        if lines and not self._begun:
            self._begun, lines[0] = True, lines[0].removeprefix(BOM_UTF8)
        return [line.removesuffix(b"\r").decode(errors="backslashreplace") for line in lines]

    def _put_line(self, line: str, clock: Timestamper) -> None:
        time = None
        if self._module.timing == "count":
            found = _COUNT.match(line)
            if not found or (time := clock.of_item(int(found[1]))) is None:
                self._report.fault(
                    "lines with no sample",
                    f"the line {line[:60]!r} does not start with the count of a sample that it was"
                    " fed; it takes the time of the line before",
                )
                time = clock.of_item(0) if self._outlet.last_frame < 0 else self._outlet.last_time
        else:
            time = clock.next()
        self._outlet.put(line, time)

    def _put_lines_of_numbers(self, lines: list[str], clock: Timestamper) -> None:
        sample, good = self._payload.sample, list[bytes]()
        read = {"f": float, "c": complex}.get(sample.base.kind, int)
        for line in filter(str.strip, lines):
            try:
                numbers = [*map(read, _BETWEEN_NUMBERS.split(line.strip()))]
                with np.errstate(over="raise"):
                    good.append(np.array(numbers, sample.base).reshape(sample.shape).tobytes())
            except (ValueError, ArithmeticError):
                why = f"the line {line[:60]!r} is not one sample of {self._payload}"
                self._writer.keep_unfit(self._outlet.channel, line.encode(), why)
                if good or self._has_samples:  # it stands for a sample, and is no heading
                    self._put_raw(b"".join(good), clock, last=True)
                    good.clear()
                    clock.skip()
                    self._outlet.missing += 1
        self._put_raw(b"".join(good), clock)

    def _put_raw(self, data: bytes, clock: Timestamper, *, last: bool = False) -> None:
        blobs = self._payload.dtype in STRING_DTYPES
        self._has_samples |= bool(data)
        unit, size = 1 if blobs else self._payload.sample.itemsize, self._module.frame_size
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
                self._outlet.put(frame, clock.next())
            else:
                self._put_samples(np.frombuffer(frame, self._payload.sample), clock)

    def _put_samples(self, values: np.ndarray, clock: Timestamper) -> None:
        module, outlet, rate = self._module, self._outlet, self._payload.rate
        if rate or clock.rate:
            for count, own_rate, start in clock.place(len(values), rate, whole=False):
                first = module.anchor if outlet.last_frame < 0 else None
                outlet.put_run(values[:count], own_rate, first if start is None else start)
                values = values[count:]
            return
        for at in range(0, len(values), _MAX_TIMED_SAMPLES):
            part = values[at : at + _MAX_TIMED_SAMPLES]
            outlet.put_several(part, [clock.next() for _ in range(len(part))])
