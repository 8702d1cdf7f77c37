"""The rings that one module writes, and how far it has got in each."""

import threading
from contextlib import suppress
from fractions import Fraction
from time import monotonic
from typing import Any
from urllib.parse import quote

import numpy as np

import rbnb
from rbnb.bridge.graph.payload_types import BLOBS, PayloadType
from rbnb.bridge.graph.spec import Module, ServerSpec
from rbnb.bridge.report import Report
from rbnb.model.channel import MAX_FRAME_BYTES
from rbnb.model.clocks import ArrivalTime
from rbnb.model.names import source_of
from rbnb.model.times import MIN_TIME, SECOND, to_time
from rbnb.model.timing import Run, anchor_of, time_in
from rbnb.system.clocks import steady_ns

# The attribute by which a channel keeps its packets' path.
PATH_ATTRIBUTE = "taskbus_path"
# That of a channel of bytes which did not fit their type. No pattern feeds those to a program.
UNFIT_ATTRIBUTE = "unfit"

_FED_QUEUE_BYTES = 16 << 20
_LOOK_SECONDS, _PATIENCE_SECONDS = 0.2, 30.0


class RingWriter:
    """It has one writer, so counting flushes gives the frames' numbers."""

    def __init__(self, name: str, server: ServerSpec, module: Module, *, is_read: bool) -> None:
        """`is_read` says that a module of the graph may read it."""
        options = {**module.ring, "allow_future": module.allow_future}
        if module.inputs:  # which wait in their ring, while a queue rides out a server's absence
            options["queue_bytes"] = _FED_QUEUE_BYTES
        self._is_spooled, self.has_inputs = module.spool is not None, bool(module.inputs)
        stands_alone = self._is_spooled and not (is_read or module.inputs or module.taskbus)
        if module.spool:
            folder = module.spool / f"ring-{quote(name, safe='')}"
            options |= {
                "spool": folder,
                "spool_bytes": module.spool_bytes,
                "wait": not stands_alone,
            }
        self.source = rbnb.Source(name, **server._asdict(), **options)
        # These stay so for a token that only writes, with which no module reads this ring.
        self.first, self.readable, channels = 0, False, []
        if not stands_alone:
            self.source.sync()  # the frames of an earlier run come before the first
            with suppress(rbnb.Denied), rbnb.Sink(**server._asdict()) as sink:
                (info,) = sink.sources(name)
                channels = sink.channels(f"{name}/**") if module.taskbus else []
                self.first, self.readable = info.frames.stop, True
        self.paths = {
            each.name: each.attributes[PATH_ATTRIBUTE]
            for each in channels
            if PATH_ATTRIBUTE in each.attributes
        }
        self.next = self.first
        self.lock = threading.Lock()  # stdout and stderr each have a thread

    def close(self, hurry: threading.Event) -> None:
        """As `Source.close`, which nothing but a timeout can cut short."""
        source, pending, moved = self.source, 0, monotonic()
        try:
            while source.pending and not hurry.is_set() and monotonic() - moved < _PATIENCE_SECONDS:
                if self._is_spooled and not source.connected and monotonic() - moved > 1:
                    break
                if source.pending != pending:
                    pending, moved = source.pending, monotonic()
                with suppress(rbnb.Unavailable, rbnb.StorageFull):
                    source.sync(_LOOK_SECONDS)
        finally:
            source.close(1 if source.pending or hurry.is_set() else None)


class ChannelWriter:
    """One channel. A time of None is the clock's."""

    def __init__(self, ring: RingWriter, channel: str, report: Report) -> None:
        self.channel = channel
        self.last_frame = -1
        self._ring = ring
        self._name = channel.partition("/")[2]
        self._report = report
        self.last_time = MIN_TIME
        self._run: Run | None = None  # so far, if we gave its anchor
        self.gap = False  # the next samples at a rate do not go on from the last
        self.missing = 0  # how many samples at a rate belong before the next

    def describe(self, payload: PayloadType, **attributes: Any) -> None:
        shape = None if payload.dtype is None else payload.shape or ()
        source = self._ring.source
        source.register(self._name, dtype=payload.dtype, shape=shape, attributes=attributes)

    def put(self, value: Any, time: int | None = None) -> None:
        if time is None:
            self._flush(value)
            self._note_stamp()
        else:
            self._flush(value, np.datetime64(self._held(time), "ns"))

    def put_several(self, values: np.ndarray, times: list[int | None]) -> None:
        if times.count(None) == len(times):
            return self.put_at_once(values, None)
        now = max(to_time(self._ring.source.now()), self.last_time)
        held = [self._held(now if time is None else time) for time in times]
        return self._flush(values, times=np.array(held, "M8[ns]"))

    def put_at_once(self, values: np.ndarray, time: int | None) -> None:
        held, arrival = None if time is None else self._held(time), ArrivalTime(steady_ns())
        most = max(MAX_FRAME_BYTES // (values[0].nbytes + 8), 1)  # their times count too
        for part in np.split(values, range(most, len(values), most)):
            self._flush(part, times=arrival if held is None else np.full(len(part), held, "M8[ns]"))
        if held is None:
            self._note_stamp()

    def put_run(self, values: np.ndarray, rate: Fraction, start: int | None) -> None:
        run = None if self.gap else self._run
        if start is None and self.missing and run is not None:
            start = time_in(run, run.count + self.missing)
        if start is None:
            self._flush(values, rate=rate, gap=self.gap or bool(self.missing))
        else:
            run = Run(self._held(start, quietly=int(SECOND / rate)), rate, 0, 0)
            self._flush(values, run.anchor, rate=rate)
        if run is not None:
            run = Run(anchor_of(run), rate, 0, run.count + len(values))
            self.last_time = time_in(run, run.count - 1)
        self._run, self.gap, self.missing = run, False, 0

    def _flush(
        self, values: Any, time: Any = None, times: Any = None, rate: Any = None, gap: bool = False
    ) -> None:
        ring = self._ring
        # Given times come from the input, which the server has accepted, or from the user.
        goes_on = rate is not None and self._run is not None and not gap
        is_given = time is not None or type(times) is np.ndarray or goes_on
        with ring.lock:
            try:
                ring.source.flush(
                    {self._name: values},
                    time=time,
                    times=times,
                    rate=rate,
                    gap=gap,
                    allow_future=is_given,
                )
            except rbnb.InvalidFrame as error:
                again = (
                    ". To run over the same times again, clear its ring or choose another channel"
                )
                first = self.last_frame < 0 and "goes back" in str(error)
                why = str(error).replace("allow_future=True", "--allow-future")
                raise rbnb.InvalidFrame(f"{self.channel} refuses: {why}{again * first}") from None
            self.last_frame, ring.next = ring.next, ring.next + 1

    def _note_stamp(self) -> None:
        if self._ring.has_inputs:  # whose times may follow
            self.last_time = max(self.last_time, to_time(self._ring.source.now()))

    def _held(self, time: int, quietly: int = 0) -> int:
        if time >= self.last_time:
            self.last_time = time
        elif self.last_time - time > quietly:
            self._report.warn(
                f"order of {self.channel}",
                f"by its inputs, time in {self.channel} would go back; it is held instead",
            )
        return self.last_time


class ModuleWriter:
    def __init__(self, module: Module, server: ServerSpec, report: Report) -> None:
        self.server = server
        self.rings: dict[str, RingWriter] = {}
        self.outlets: dict[str, ChannelWriter] = {}
        self.paths: dict[
            str, dict[int, ChannelWriter]
        ] = {}  # for each pin's channel, as first seen
        self.failed = False  # some of its frames never reached their ring
        self._module = module
        self._report = report

    def open(self, *, is_read: bool) -> None:
        """Whatever the rings would refuse is refused now, before any program runs."""
        module = self._module
        for source in dict.fromkeys(source_of(each) for each in module.written):
            self.rings[source] = RingWriter(source, self.server, module, is_read=is_read)
        for output in module.outputs:
            if output.channel:
                self.outlet(output.channel).describe(output.payload)
        if module.stderr:
            self.outlet(module.stderr).describe(PayloadType("text"))

    def outlet(self, channel: str) -> ChannelWriter:
        if channel not in self.outlets:
            ring = self.rings[source_of(channel)]
            self.outlets[channel] = ChannelWriter(ring, channel, self._report)
        return self.outlets[channel]

    def keep_unfit(self, channel: str, data: bytes, why: str) -> None:
        """Bytes that are not of their channel's type cannot be measured again either."""
        self._report.fault("unfit outputs", f"{why}; the bytes are kept in {channel}/unfit")
        outlet = self.outlet(f"{channel}/unfit")
        if outlet.last_frame < 0:
            outlet.describe(BLOBS, **{UNFIT_ATTRIBUTE: True})
        outlet.put(data)

    def can_read(self, channel: str) -> bool:
        return self.rings[source_of(channel)].readable

    def first_path(self, channel: str) -> int | None:
        """Which path an earlier run gave the channel itself, if it had several to tell apart."""
        paths = self.rings[source_of(channel)].paths
        several = any(name == f"{channel}/{path}" for name, path in paths.items())
        return paths.get(channel) if several else None

    def close(self, hurry: threading.Event) -> None:
        for ring in self.rings.values():
            try:
                ring.close(hurry)
            except rbnb.Error as error:
                self.failed = True
                self._report.fail(str(error))
