"""Writes a module's output to its rings.

It also tracks the numbers of the frames written. By those, the modules downstream know when they
have read everything.

Output that is earlier than its channel's newest sample is merged. The exception is a run over the
past whose channel has a result for that time already: it is refused, or there would be two.
"""

import threading
from contextlib import suppress
from fractions import Fraction
from time import monotonic, time_ns
from typing import Any
from urllib.parse import quote

import numpy as np

import rbnb
from rbnb.bridge.graph.payload_types import BLOBS, PayloadType
from rbnb.bridge.graph.spec import Module, ServerSpec
from rbnb.bridge.report import Report
from rbnb.model.channel import MAX_FRAME_BYTES
from rbnb.model.clocks import TOLERANCE, ArrivalTime, returns_to_present
from rbnb.model.errors import cause_of, hint_of
from rbnb.model.names import source_of
from rbnb.model.plurals import counted
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, as_datetime64, format_time, to_time
from rbnb.model.timing import Run, anchor_of, time_in
from rbnb.system.clocks import steady_ns

# The channel attribute that holds the Taskbus path of the channel's packets.
PATH_ATTRIBUTE = "taskbus_path"
# The attribute that marks a channel of bytes which did not fit their type. Such a channel is fed to
# a program only by its name, and never through a pattern.
UNFIT_ATTRIBUTE = "unfit"

_FILTER_QUEUE_BYTES = 16 << 20
_POLL_SECONDS, _CLOSE_STALL_SECONDS = 0.2, 30.0
_RECOUNT_SECONDS = 10.0


class RingWriter:
    """The `rbnb.Source` of one ring, and the numbers of the frames that the bridge writes to it.

    `first` is the number of the bridge's first frame, and `next` that of its next one. They come
    from counting the flushes, which is right unless a backfill comes between, or a frame is a
    repeat.
    """

    def __init__(self, name: str, server: ServerSpec, module: Module, *, is_read: bool) -> None:
        """Open the ring. `is_read` says whether a module of the graph may read it.

        If none does, and the module is a plain source with a spool, no frame numbers are needed.
        The module can then start while the server is away.
        """
        options = {**module.ring, "allow_future": module.allow_future}
        # The module's input can wait in a ring, so a small queue will do while the server is away.
        if module.inputs:
            options["queue_bytes"] = _FILTER_QUEUE_BYTES
        self._is_spooled, self.has_inputs = module.spool is not None, bool(module.inputs)
        starts_offline = self._is_spooled and not (is_read or module.inputs or module.taskbus)
        if module.spool:
            options["spool"] = module.spool / f"ring-{quote(name, safe='')}"
            options |= {"spool_bytes": module.spool_bytes, "wait": not starts_offline}
        self.is_read, self._name, self._server = is_read, name, server
        self._window, self._runs_over_past = (
            module.window,
            bool(module.window or module.anchor is not None),
        )
        self.source = rbnb.Source(name, **server._asdict(), **options)
        # These keep their defaults if the token may only write. No module can then read the ring.
        self.first, self.readable, channels = 0, False, []
        if not starts_offline:
            self.source.sync()  # frames left in the spool come before `first`
            with suppress(rbnb.Denied), rbnb.Sink(**server._asdict()) as sink:
                (info,) = sink.sources(name)
                channels = sink.channels(f"{name}/**") if module.taskbus else []
                self.first, self.readable = info.frames.stop, True
        # The Taskbus path that each channel already holds, from before this bridge started.
        with_path = [each for each in channels if PATH_ATTRIBUTE in each.attributes]
        self._paths = {each.name: each.attributes[PATH_ATTRIBUTE] for each in with_path}
        self.next = self.first
        self.lock = threading.Lock()  # stdout and stderr each have a thread

    def first_path(self, channel: str) -> int | None:
        """Return the Taskbus path that `channel` is reserved for, or None if any path may use it.

        A channel is reserved if the ring already has one path in it and others in CHANNEL/PATH.
        That keeps the paths from being mixed up when they arrive in another order.
        """
        several = any(name == f"{channel}/{path}" for name, path in self._paths.items())
        return self._paths.get(channel) if several else None

    def check_not_rerun(self, channel: str, first: int) -> None:
        """Refuse output from the time `first` on, if an earlier run has written that stretch."""
        if not (self._runs_over_past and self.readable):
            return
        with rbnb.Sink(**self._server._asdict()) as sink:
            held = sink.request(channel, reference="next", start=as_datetime64(first))[channel]
        end = self._window.end if self._window and self._window.end is not None else MAX_TIME
        time = to_time(held.times[0]) if len(held) else end
        if time < min(end, time_ns() + TOLERANCE):  # what is ahead of the clock may be a mistake
            raise rbnb.InvalidFrame(
                f"{channel} has samples from {format_time(time)} on already. To run over the same"
                " times again, clear its ring or choose another channel"
            )

    def recount(self, writers: "list[ChannelWriter]") -> None:
        """Ask the server for the last frame of each channel, if the count has gone wrong."""
        with self.lock, suppress(rbnb.Error), rbnb.Sink(**self._server._asdict()) as sink:
            rings = (
                [] if self.source.pending else sink.sources(self._name, timeout=_RECOUNT_SECONDS)
            )
            if not rings or rings[0].frames.stop == self.next:
                return
            unseen = {each.channel: each for each in writers if each.last_frame >= 0}
            held = {each.name for each in sink.channels(self._name) if each.samples} & unseen.keys()
            # A monitor begins with each channel's last frame that is no backfill.
            stream = sink.monitor(sorted(held)) if held else None
            while stream and held & unseen.keys() and (frame := stream.get(_RECOUNT_SECONDS)):
                for name in unseen.keys() & frame.keys():
                    unseen.pop(name).last_frame = (frame.frames or [0])[-1]
            self.next = rings[0].frames.stop

    def close(self, kill_now: threading.Event) -> None:
        """Deliver the queued frames and close, unless `kill_now` is set or delivery stalls.

        This waits in short steps, since nothing but a timeout can interrupt `Source.close`.
        """
        source, pending, progressed = self.source, 0, monotonic()
        try:
            while source.pending and not kill_now.is_set():
                # A spool keeps the frames until the bridge next starts, so there is no need to wait
                # for a server that is away.
                is_away = self._is_spooled and not source.connected
                if monotonic() - progressed > (1 if is_away else _CLOSE_STALL_SECONDS):
                    break
                if source.pending != pending:
                    pending, progressed = source.pending, monotonic()
                with suppress(rbnb.Unavailable, rbnb.StorageFull):
                    source.sync(_POLL_SECONDS)
        finally:
            source.close(1 if source.pending or kill_now.is_set() else None)


class ChannelWriter:
    """Flushes frames to one channel, and keeps their times from going back unless they may.

    A time of None stands for the machine's clock.
    """

    def __init__(self, ring: RingWriter, channel: str, report: Report) -> None:
        self.channel = channel
        self.last_frame = -1  # the ring's number for this writer's last frame, or -1 for none
        self._ring = ring
        self._name = channel.partition("/")[2]
        self._report = report
        self.last_time = MIN_TIME
        # Whether its samples stand each for itself. Otherwise they are a stream, and a window must
        # give them in the order in which they were written.
        self.may_go_back = False
        self._run: Run | None = None  # the current run, if the bridge gave its start time
        self.gap = False  # the next samples at a rate start a new run
        self.missing = 0  # how many samples at a rate were lost before the next ones

    def describe(self, payload: PayloadType, **attributes: Any) -> None:
        """Register the channel's type and attributes."""
        shape = None if payload.dtype is None else payload.shape or ()
        source = self._ring.source
        source.register(self._name, dtype=payload.dtype, shape=shape, attributes=attributes)

    def put(self, value: Any, time: int | None = None) -> None:
        """Flush one sample as a frame."""
        if time is None:
            self._flush(value)
            self._note_clock_time()
        else:
            self._flush(value, np.datetime64(self._own_time(time), "ns"))

    def put_with_times(self, values: np.ndarray, times: list[int | None]) -> None:
        """Flush samples as one frame, each with a time of its own."""
        if times.count(None) == len(times):
            return self.put_at_one_time(values, None)
        now = max(to_time(self._ring.source.now()), self.last_time)
        ordered = [self._own_time(now if time is None else time) for time in times]
        return self._flush(values, times=np.array(ordered, "M8[ns]"))

    def put_at_one_time(self, values: np.ndarray, time: int | None) -> None:
        """Flush samples that share a time, in as few frames as their size allows."""
        at = None if time is None else self._never_earlier(time)
        arrival = ArrivalTime(steady_ns())
        per_frame = max(MAX_FRAME_BYTES // (values[0].nbytes + 8), 1)  # a time takes 8 bytes
        for part in np.split(values, range(per_frame, len(values), per_frame)):
            self._flush(part, times=arrival if at is None else np.full(len(part), at, "M8[ns]"))
        if at is None:
            self._note_clock_time()

    def put_run(self, values: np.ndarray, rate: Fraction, start: int | None) -> None:
        """Flush samples at a rate. They continue the last run, unless `start` is given."""
        run = None if self.gap else self._run
        if start is None and self.missing and run is not None:
            start = time_in(run, run.count + self.missing)
        if start is None:
            self._flush(values, rate=rate, gap=self.gap or bool(self.missing))
        else:
            run = Run(self._never_earlier(start, tolerance=int(SECOND / rate)), rate, 0, 0)
            self._flush(values, run.anchor, rate=rate)
        if run is not None:
            run = Run(anchor_of(run), rate, 0, run.count + len(values))
            self.last_time = time_in(run, run.count - 1)
        self._run, self.gap, self.missing = run, False, 0

    def _flush(
        self, values: Any, time: Any = None, times: Any = None, rate: Any = None, gap: bool = False
    ) -> None:
        """Flush one frame, with arguments as for `Source.flush`, and note its number."""
        ring = self._ring
        # Explicit times come from the user or from input that the server has accepted, so they need
        # no check for future times.
        goes_on = rate is not None and self._run is not None and not gap
        is_given = time is not None or type(times) is np.ndarray or goes_on
        frame = {self._name: values}
        with ring.lock:
            try:
                ring.source.flush(
                    frame, time=time, times=times, rate=rate, gap=gap, allow_future=is_given
                )
            except rbnb.InvalidFrame:
                # Merging only when it is needed keeps equal outputs of one time from being taken
                # for repeats. If lateness was not the cause, the frame is refused again.
                self._merge(
                    frame, time=time, times=times, rate=rate, gap=gap, allow_future=is_given
                )
            self.last_frame, ring.next = ring.next, ring.next + 1

    def _merge(self, frame: dict[str, Any], **options: Any) -> None:
        first = options["times"][0] if type(options["times"]) is np.ndarray else options["time"]
        if self.last_frame < 0 and first is not None:
            self._ring.check_not_rerun(self.channel, to_time(first))
        try:
            self._ring.source.flush(frame, late="merge", **options)
        except rbnb.InvalidFrame as error:
            hint = hint_of(error).replace("allow_future=True", "--allow-future")
            raise rbnb.InvalidFrame(f"{self.channel} refuses: {cause_of(error)}{hint}") from None

    def _own_time(self, time: int) -> int:
        """Return the time for a sample that has no rate."""
        if self.may_go_back:
            self.last_time = time
        return self._never_earlier(time)

    def _note_clock_time(self) -> None:
        """Note that the clock timed a frame, so that later times from input stay after it."""
        if self._ring.has_inputs:
            self.last_time = max(self.last_time, to_time(self._ring.source.now()))

    def _never_earlier(self, time: int, tolerance: int = 0) -> int:
        """Return `time`, or the last time if that is later and not far ahead of the clock.

        It warns if `time` would go back by more than `tolerance` nanoseconds.
        """
        if time >= self.last_time or returns_to_present(self.last_time, time, time_ns()):
            self.last_time = time
        elif self.last_time - time > tolerance:
            self._report.warn_once(
                f"order of {self.channel}",
                f"by its inputs, time in {self.channel} would go back; it is held instead",
            )
        return self.last_time


class ModuleWriter:
    """All the rings and channels that one module writes. It outlives the module's restarts."""

    def __init__(self, module: Module, server: ServerSpec, report: Report) -> None:
        self.server = server
        self.rings: dict[str, RingWriter] = {}
        self.channel_writers: dict[str, ChannelWriter] = {}
        # For each Taskbus pin's channel, the writer of each path, in the order of arrival.
        self.paths: dict[str, dict[int, ChannelWriter]] = {}
        self.failed = False  # some of the module's frames never reached their ring
        self._module = module
        self._report = report

    def open(self, *, is_read: bool) -> None:
        """Open the rings and register the channels, so that errors come before programs start."""
        module = self._module
        for source in dict.fromkeys(source_of(each) for each in module.written):
            self.rings[source] = RingWriter(source, self.server, module, is_read=is_read)
        for output in module.outputs:
            if output.channel:
                self.channel_writer(output.channel).describe(output.payload)
        if module.stderr:
            self.channel_writer(module.stderr).describe(PayloadType("text"))

    def channel_writer(self, channel: str) -> ChannelWriter:
        if channel not in self.channel_writers:
            ring = self.rings[source_of(channel)]
            self.channel_writers[channel] = ChannelWriter(ring, channel, self._report)
        return self.channel_writers[channel]

    def keep_unfit(self, channel: str, data: bytes, why: str) -> None:
        """Report bytes that do not fit their channel's type, and store them in CHANNEL/unfit.

        They are kept because a measurement cannot be repeated.
        """
        self._report.fault("unfit outputs", f"{why}; the bytes are kept in {channel}/unfit")
        channel_writer = self.channel_writer(f"{channel}/unfit")
        if channel_writer.last_frame < 0:
            channel_writer.describe(BLOBS, **{UNFIT_ATTRIBUTE: True})
        channel_writer.put(data)

    @property
    def repeats(self) -> int:
        """How many samples of its output the rings had already."""
        return sum(ring.source.repeats for ring in self.rings.values())

    def recount(self) -> None:
        """Make sure of the channels' last frames, for the modules that read them."""
        writers = self.channel_writers.copy().values()
        for name, ring in self.rings.items():
            if ring.is_read:
                ring.recount([each for each in writers if source_of(each.channel) == name])

    def close(self, kill_now: threading.Event) -> None:
        for ring in self.rings.values():
            try:
                ring.close(kill_now)
            except rbnb.Error as error:
                self.failed = True
                self._report.fail(str(error))
        if self.repeats:
            self._report.note(f"its output had {counted(self.repeats, 'sample')} stored already")
        if not (self.failed or kill_now.is_set()):
            self.recount()
