"""Runs a built-in transform on a live channel, and writes the result to a ring.

Unlike a channel that is computed on request, that ring can be subscribed to.

A transform needs its input in order of time. The past is given to it in that order, as a request
has it. Of what arrives while it runs, late samples and backfills are passed over.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self

import rbnb
from rbnb.model.clocks import TOLERANCE, returns_to_present
from rbnb.model.names import source_of, writable_channel
from rbnb.model.patterns import Pattern
from rbnb.model.series import cut, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME, as_datetime64, format_time, to_time
from rbnb.model.timing import going_back
from rbnb.plugins.builtin import handler_of, transform_of
from rbnb.plugins.builtin.sample_rate import is_near
from rbnb.plugins.builtin.transform import ChannelProcessor, Transform, lead_in
from rbnb.plugins.options import Options
from rbnb.wire.endpoint import HasAddress

_POLL_SECONDS = 0.2
_CHECK_SECONDS = 2.0  # how often it looks whether an input that is quiet still exists


class ContinuousTransform:
    """Subscribes to the channel `origin`, and writes its transform to the channel `target`.

    If `target` has samples already, the output resumes after the last of them, unless `start` is
    later. Output is held back only while it needs later input, so stopping at any time loses
    nothing.
    """

    def __init__(
        self,
        name: str,
        settings: Mapping[str, str],
        origin: str,
        target: str,
        server: HasAddress,
        start: Any,
        ring: Mapping[str, Any],
        warn: Callable[[str], object],
    ) -> None:
        pattern, target = Pattern(origin), writable_channel(target)
        if not pattern.exact or "/" not in pattern.text:
            raise rbnb.InvalidArgument(f"{origin!r} is not the name of one channel, as lab/mic")
        self._origin = pattern.text
        source, _, self._channel = target.partition("/")
        if pattern.source == source:
            raise rbnb.InvalidArgument(
                f"{source!r} has its own writer, so the result needs another source,"
                f" as in '{source}-{name}/{self._channel}'"
            )
        options = Options(name, handler_of(name))
        options.check_complete(values := options.parse(settings))
        self._transform: Transform = transform_of(name)(**values)
        self.written = 0  # output samples so far
        self.was_overrun = False  # the origin's ring dropped frames before they were read
        self._warn = warn
        self._processor = self._new_processor()
        self._has_passed_over = False
        self._bin_width: Any = None  # of the spectra that the target already has
        # The times of the target's newest sample at the start, and of the last input sample read.
        self._last_stored = self._last_read = MIN_TIME
        self._last_present = MIN_TIME  # the last input that was not ahead of the clock
        # Samples before this time are dropped: a stream's first frame may hold some.
        self._input_start = MIN_TIME
        with ExitStack() as stack:
            self._sink = sink = stack.enter_context(rbnb.Sink(server))
            if any(info.computes for info in sink.services(pattern.source or "")):
                raise rbnb.InvalidArgument(
                    f"{origin!r} is computed on request: run that plugin into a ring first, and"
                    " take this one from there"
                )
            self.has_input = bool(sink.channels(self._origin))
            # The output's times come from samples that the server has already accepted.
            writer = rbnb.Source(source, server, late="merge", allow_future=True, **ring)
            self._source = stack.enter_context(writer)
            self._subscribe(target, start)
            self._open = stack.pop_all()

    def run(self, stopped: Callable[[], bool]) -> None:
        try:
            for series in self._past or ():
                self._feed(series)
                if stopped():
                    return
        except rbnb.Overrun as overrun:
            self.was_overrun = True
            self._warn(str(overrun))
        heard = time.monotonic()
        while not stopped():
            if (frame := self._stream.get(_POLL_SECONDS)) is not None:
                self._take(frame)
            elif time.monotonic() - heard >= _CHECK_SECONDS:
                self._check_input()
            else:
                continue
            heard = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def _new_processor(self) -> ChannelProcessor:
        return ChannelProcessor(
            self._transform, self._origin, lambda text: self._warn(f"{text}, and are left out")
        )

    def _subscribe(self, target: str, start: Any) -> None:
        """Open the input where the output is to begin, or to go on."""
        sink, origin = self._sink, self._origin
        is_corrected = any(info.corrected for info in sink.channels(origin))
        if (held := sink.channels(target)) and held[0].newest is not None:
            self._last_stored = to_time(held[0].newest)
            if is_corrected and self._last_stored > (now := time.time_ns()) + TOLERANCE:
                # That output is of a stamp that was ahead, after which the input has gone on.
                before = sink.request(target, start=as_datetime64(now))[target]
                self._last_stored = timing_of(before).last if len(before) else MIN_TIME
            self._bin_width = held[0].attributes.get("bin_width")
            has_no_start_time = start in (None, "oldest")
            if has_no_start_time or (start != "now" and to_time(start) <= self._last_stored):
                start = as_datetime64(self._resume())
        # A subscription would give such a past as it arrived, with what is hidden.
        needs_request = is_corrected and start not in (None, "now")
        self._stream = sink.subscribe(
            origin, start="now" if needs_request else start, on_overrun="skip"
        )
        self._past: Iterator[rbnb.Series] | None = None
        if needs_request:
            self._input_start = MIN_TIME if start == "oldest" else to_time(start)
            first = None if start == "oldest" else start
            self._past = self._fetch(start=first, end=as_datetime64(MAX_TIME))
        rings = sink.sources(source_of(origin))
        # The frames before this one belong to the past.
        self._first_live = rings[0].frames.stop if rings and start not in (None, "now") else 0

    def _resume(self) -> int:
        """Return where the input must start, for the output to continue the stored samples."""
        start = self._last_stored
        if self.has_input:
            start = lead_in(self._transform, self._fetch, start, resuming=True)
        self._input_start = start
        return start

    def _take(self, frame: rbnb.ChannelMap) -> None:
        """Feed what a frame has of the live data."""
        self.has_input = True
        if frame.skipped is None:
            self.was_overrun, self._first_live = True, 0
            self._warn(f"ring {frame.source!r} was deleted or renamed, maybe with unread frames")
        elif frame.skipped:
            self.was_overrun = True
            self._warn(f"{frame.source!r} dropped {frame.skipped:,} frames before they were read")
        series, last = frame[self._origin], self._last_read
        first, is_past = timing_of(series).first, (frame.frames or [0])[0] < self._first_live
        is_back = returns_to_present(last, first, time.time_ns())
        # The request has given a frame of the past, unless that came just afterwards.
        if is_past and self._past and not (is_back and first > self._last_present):
            series = _since(series, last + 1)
        elif frame.backfill and not is_past:
            return self._pass_over("a backfill", first)
        elif first < last and not frame.late:  # its ring was cleared
            raise going_back(series.name, first, last)
        elif is_back:
            self._return_to_present()
        elif first < last:
            self._pass_over("late samples", first)
            series = _since(series, last + 1)
        return self._feed(series)

    def _feed(self, given: rbnb.Series) -> None:
        if len(given):
            timing = timing_of(given)
            self._last_read = timing.last
            if present := timing.count_before(time.time_ns() + TOLERANCE + 1):
                self._last_present = timing.at(present - 1)
            for series in self._processor.feed(_since(given, self._input_start)):
                self._write(series)

    def _return_to_present(self) -> None:
        """Start anew after input that was stamped ahead of the clock."""
        self._processor, now = self._new_processor(), time.time_ns()
        if self._last_stored > now:
            self._last_stored = self._input_start = MIN_TIME

    def _pass_over(self, what: str, first: int) -> None:
        if not self._has_passed_over:
            self._has_passed_over = True
            self._warn(
                f"{self._origin!r} got {what} from {format_time(first)} on. Late samples and"
                " backfills are passed over, and the result goes on with the live data"
            )

    def _check_input(self) -> None:
        """Say so if the input has been renamed or dropped."""
        with suppress(rbnb.Unavailable):
            if self.has_input and not self._sink.channels(self._origin, timeout=_CHECK_SECONDS):
                self.has_input = False
                self._warn(
                    f"{self._origin!r} was renamed, dropped or deleted: waiting for a new channel"
                    " of that name"
                )

    def _fetch(self, **window: Any) -> Iterator[rbnb.Series]:
        return (chunk[self._origin] for chunk in self._sink.request_chunks(self._origin, **window))

    def _write(self, series: rbnb.Series) -> None:
        """Store the part of an output that is later than what the target had at the start."""
        series = _since(series, self._last_stored + 1)
        if len(series):
            width: Any = series.attributes.get("bin_width")
            self._bin_width = before = self._bin_width or width
            # A channel has one width, and the new one would mislabel the old spectra.
            if width and not is_near(width, before):
                raise rbnb.InvalidArgument(
                    f"the bins of {self._channel!r} are {before:g} Hz wide, and would now be"
                    f" {width:g} Hz: write to another channel"
                )
            self._source.flush({self._channel: series})
            self.written += len(series)


def _since(series: rbnb.Series, time: int) -> rbnb.Series:
    return cut(series, timing_of(series).count_before(time), len(series))
