"""Stores the sound from an input as runs, with a gap wherever samples were lost."""

import math
from collections import Counter, deque
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

import numpy as np

import rbnb
from rbnb.devices.sound.capture import Capture, CaptureFormat
from rbnb.devices.sound.gap_detector import GapDetector, TimedBuffer
from rbnb.devices.sound.levels import Meter, to_unit_scale
from rbnb.devices.wall_clock import WallClock
from rbnb.model.channel import SampleType
from rbnb.model.clocks import ArrivalTime
from rbnb.model.times import SECOND, format_time
from rbnb.system.clocks import steady_ns

_POLL_SECONDS = 0.1
_REPORTS_PER_MINUTE = 10
# After the source's queue fills, nothing is added until it has fallen to this share. Otherwise a
# slow network would cut the recording into tiny fragments.
_RESUME_AT = 0.75


def check_channel(
    sink: rbnb.Sink, channel: str, fmt: CaptureFormat, say: Callable[[str], object]
) -> None:
    """Refuse to record to a channel that has another type, and warn if it had another rate."""
    try:
        found = sink.channels(channel)
    except rbnb.Denied:  # a token may only write, and `register` still checks the type
        return
    for info in found:
        dtype, shape = (info.dtype or fmt.dtype, fmt.shape if info.shape is None else info.shape)
        narrow = dtype == "int32" and info.attributes.get("bits") == 24
        held = SampleType("int24" if narrow else dtype, shape)
        if info.dtype and held != (new := SampleType(fmt.sample_type, fmt.shape)):
            raise rbnb.InvalidArgument(
                f"{channel!r} holds {held}, and this would record {new}:"
                " give --dtype and --channels to match, or another --to"
            )
        if info.rate not in (None, fmt.rate):
            say(f"{channel!r} was at {info.rate:.10g} Hz, and goes on at {fmt.rate:.10g} Hz")


def seconds_kept(sink: rbnb.Sink, ring: str, fmt: CaptureFormat) -> float:
    """Return how many seconds of this sound the ring can hold, or infinity if that is unknown."""
    try:
        rings = sink.sources(ring)
    except rbnb.Denied:
        return math.inf
    limits = [math.inf]
    for info in rings:
        if info.archive != "all":
            limits.append((info.archive or info.cache) * fmt.buffer_samples / fmt.rate)
        limits += [(info.max_bytes or math.inf) / fmt.bytes_a_second, info.max_age or math.inf]
    return min(limits)


class SoundRecorder:
    """Writes a capture's buffers to one channel, and counts the gaps by their cause.

    The source must have `on_full="raise"`. A sound card cannot wait, so sound that does not fit in
    the queue is dropped, and counted here. `wanted` is the number of samples to record, if limited.
    """

    def __init__(
        self,
        capture: Capture,
        source: rbnb.Source,
        name: str,
        say: Callable[[str], object],
        wanted: int | None = None,
    ) -> None:
        self._capture, self._fmt = capture, capture.fmt
        self._source, self._name, self._say = source, name, say
        self._wanted = math.inf if wanted is None else wanted
        self.samples = 0
        self.began = ""  # the date of the first sample, as text
        self.gaps: Counter[str] = Counter()  # by cause
        self.lost_seconds = 0.0
        self.meter = Meter(self._fmt.rate, say)
        self._end: float | None = None  # when the stored sound ends, by the monotonic clock
        self.gap_cause = ""  # why samples have been lost since then, or "" if none have
        self._resume_at = math.inf  # store nothing while more frames than this are pending
        self._reports: deque[float] = deque(maxlen=_REPORTS_PER_MINUTE)
        self._muted = False
        self._date_of = WallClock(source).date_of
        attributes = {**self._fmt.attributes, "device": capture.card.name}
        source.register(name, dtype=self._fmt.dtype, shape=self._fmt.shape, attributes=attributes)

    def run(self, stopped: Callable[[], bool]) -> None:
        """Record until the wanted number of samples is stored, or `stopped` is true."""
        capture, detector = self._capture, GapDetector(self._fmt.rate)
        capture.start()
        while self.samples < self._wanted and not stopped():
            if buffer := capture.get(_POLL_SECONDS):
                self._store(detector.add(buffer))
            elif capture.away:
                self._store(detector.finish())
        capture.close()
        while buffer := capture.get(0):
            self._store(detector.add(buffer))
        self._store(detector.finish())
        if capture.away and self.samples < self._wanted:
            self.gap_cause = self.gap_cause or "the device was away"

    def await_server(self, stopped: Callable[[], bool]) -> None:
        """Wait until the server has all frames, or `stopped` is true.

        `Source.close` would give up after a while, and nobody may be there to record again.
        """
        told = False
        while self._source.pending and not stopped():
            if not (told or self._source.connected):
                self._say("the recording is complete, and waits for the server")
                told = True
            sleep(_POLL_SECONDS / 10)

    def _store(self, released: list[TimedBuffer]) -> None:
        """Write buffers to the channel. While the source's queue is full, drop them as a gap."""
        for timed in released:
            if self.samples >= self._wanted:
                return
            self.gap_cause = self.gap_cause or timed.cause
            if self._source.pending > self._resume_at:
                continue
            values = self._fmt.values(timed.data)
            values = values[: int(min(len(values), self._wanted - self.samples))]
            try:
                self._flush(values, timed.start)
            except rbnb.QueueFull:
                self.gap_cause = "the queue for the server was full"
                self._resume_at = self._source.pending * _RESUME_AT
                self._report_gap("the queue for the server is full, so sound is being lost")
                continue
            self.gap_cause, self._resume_at = "", math.inf
            self._end = timed.start + len(values) / self._fmt.rate
            self.samples += len(values)
            self.meter.take(to_unit_scale(values, self._fmt.attributes))

    def _flush(self, values: np.ndarray, start: float) -> None:
        """Flush samples that began at `start`, and report the gap before them if there is one.

        They are stamped with their time of arrival, so a delay of this thread does not shift them.
        """
        rate, begins = self._fmt.rate, self._end is None or bool(self.gap_cause)
        first = steady_ns() - round((monotonic() - start) * SECOND)
        arrival: Any = ArrivalTime(first + round((len(values) - 1) / rate * SECOND))
        self._source.flush({self._name: values}, rate=rate, time=arrival, gap=begins)
        if not begins:
            return
        when = format_time(self._date_of(first) // 10**6 * 10**6)
        if self._end is None:
            self.began = when
        else:
            lost = max(start - self._end, 0)
            self.gaps[self.gap_cause] += 1
            self.lost_seconds += lost
            self._report_gap(
                f"a gap of {lost:,.2f} s, since {self.gap_cause}; recording resumes at {when}"
            )

    def _report_gap(self, text: str) -> None:
        """Print a message on a gap, unless too many have been printed in the last minute."""
        if len(self._reports) < _REPORTS_PER_MINUTE or monotonic() - self._reports[0] > 60:
            self._reports.append(monotonic())
            self._muted = False
            self._say(text)
        elif not self._muted:
            self._muted = True
            self._say("there are more gaps, which for now are only counted")
