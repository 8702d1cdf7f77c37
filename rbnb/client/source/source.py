"""The writer of one ring."""

import logging
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from operator import index
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Self

import numpy as np

from rbnb.client import exiting
from rbnb.client.channel_map import ChannelMap, note_flush
from rbnb.client.connection import wait_until
from rbnb.client.source.builder import Builder
from rbnb.client.source.clock import Clock
from rbnb.client.source.outbox import Outbox
from rbnb.client.source.protocol import BLOCKING, Protocol
from rbnb.client.source.reports import Reports, frames_text
from rbnb.client.source.sessions import Session, Timescale
from rbnb.client.source.spooler import Spooler
from rbnb.client.source.uplink import Uplink
from rbnb.model.channel import Channel, to_attributes
from rbnb.model.clocks import Arrival, Disagreement
from rbnb.model.errors import (
    Closed,
    Error,
    InvalidArgument,
    InvalidFrame,
    QueueFull,
    Timeout,
    Unavailable,
)
from rbnb.model.limits import Wish, format_size, to_size
from rbnb.model.names import channel_name, writable_source_name
from rbnb.model.samples import to_dtype
from rbnb.model.times import (
    MAX_TIME,
    SECOND,
    DurationLike,
    TimeLike,
    as_datetime64,
    to_time,
    to_timeout,
)
from rbnb.system.clocks import steady_ns
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import HasAddress, TLSLike, resolve
from rbnb.wire.messages import encode_limits

log = logging.getLogger("rbnb.client")

_PATIENCE_SECONDS = 30.0
_GOODBYE_SECONDS = 2.0
_NOT_QUEUED = "flush this frame again, or else pass gap=True with the next of a run"


class Source:
    """Writes frames into the ring of this name, which it creates or appends to.

    All methods are thread-safe. Limits that are not given stay as the ring has them, and none is
    applied if it would shrink the ring. A new ring has only the limits that are given; with none
    of `archive`, `max_bytes` and `max_age`, it keeps 1,000,000 frames and 4 GiB.

    Parameters
    ----------
    name : str
    server : str or Server, optional
        By default `$RBNB_SERVER`, or else 127.0.0.1:3333. For a cluster, several with commas.
    token : str, optional
        For a server that has tokens. By default `$RBNB_TOKEN`.
    tls : bool, path or TLS, optional
        Encrypt, trusting the public authorities (True) or this PEM file. By default `$RBNB_TLS`.
    cache : int, optional
        How many frames the server keeps in memory; 1,000 for a new ring.
    archive : int or "all", optional
        How many frames it keeps on disk. With 0 the ring is in memory only, and holds `cache`.
    max_bytes : int or str, optional
        The most bytes of samples that the ring holds, such as "20GB".
    max_age : duration, optional
        Drop frames that arrived this long before the newest.
    queue_bytes : int or str
        The memory for frames that are not yet acknowledged.
    spool : path, optional
        A folder in which such frames are kept too, from half a second on. The next source that has
        this folder sends what is left there.
    spool_bytes : int or str
        How much the spool may hold.
    on_full : "block", "drop" or "raise"
        What `flush` does when the queue is full, or the spool if there is one: wait, drop the
        oldest frames and count them in `dropped`, or raise `QueueFull`.
    wait : bool
        If false, start offline instead of connecting first.
    takeover : bool
        Displace another writer at once. Otherwise wait up to 10 s for it, then raise `SourceBusy`.
    allow_future : bool
        Accept times that are over an hour ahead of the server.
    track_clock : bool
        Keep runs that the clock has anchored near it, in steps too small to be gaps.
    clock : "auto", "local" or "server"
        Whose clock stamps samples. "auto" is this machine's if that is within a minute of the
        server's, and else the server's, unless that is evidently unset.
    timeout : duration, optional
        How long opening may take.
    """

    def __init__(
        self,
        name: str,
        server: str | HasAddress | None = None,
        *,
        token: str | None = None,
        tls: TLSLike = None,
        cache: int | None = None,
        archive: int | Literal["all"] | None = None,
        max_bytes: int | str | None = None,
        max_age: DurationLike | None = None,
        queue_bytes: int | str = "64MiB",
        spool: str | os.PathLike[str] | None = None,
        spool_bytes: int | str = "1GiB",
        on_full: Literal["block", "drop", "raise"] = "block",
        wait: bool = True,
        takeover: bool = False,
        allow_future: bool = False,
        track_clock: bool = False,
        clock: Literal["auto", "local", "server"] = "auto",
        timeout: DurationLike | None = 30,
    ) -> None:
        if clock not in ("auto", "local", "server"):
            raise InvalidArgument(f"clock {clock!r} is not 'auto', 'local' or 'server'")
        if on_full not in ("block", "drop", "raise"):
            raise InvalidArgument(f"on_full {on_full!r} is not 'block', 'drop' or 'raise'")
        self._name = name = writable_source_name(name)
        endpoint, seconds = resolve(server, token, tls), to_timeout(timeout)
        limit, capacity = to_size(queue_bytes, "queue_bytes"), to_size(spool_bytes, "spool_bytes")
        opening = pb.Open(
            source=name,
            limits=encode_limits(Wish.parse(cache, archive, max_bytes, max_age)),
            takeover=takeover,
            skips=True,
            # The server gives up on a busy ring just before we would, and says why.
            wait=int(min(seconds, 3600) * 0.8 * SECOND) if wait else None,
        )
        self._address = endpoint.address
        self._on_full = on_full
        self._allow_future = allow_future
        self._closed = ""  # or why it takes no more
        self._failure_raised = False
        self._outcome: list[Error | None] = []  # of the first call to `close`, once it is through
        self._reports = reports = Reports(name, lambda each: builder.channels.get(each), limit)
        self._clock = Clock(
            clock, lambda text: reports.warn(f"source {name!r}: {text}"), self._tell
        )
        self._builder = builder = Builder(name, self._clock, reports.warn, track_clock=track_clock)
        session = Session(Timescale.of(self._clock), registered=builder.channels.registered)
        session.limits = opening.limits.SerializeToString()
        self._outbox = outbox = Outbox(limit, session, builder.channels)
        self._spooler = spooler = None
        if spool is not None:
            folder = Path(spool).expanduser().absolute()
            self._spooler = spooler = Spooler(
                folder, name, capacity, (outbox, self._clock, reports)
            )
        sessions = [*spooler.sessions] if spooler else [session]
        parts = outbox, builder, self._clock, reports
        self._protocol = protocol = Protocol(opening, sessions, parts, patient=not wait)
        if spooler:
            protocol.keeps_frames, protocol.on_refusal = True, spooler.keep
        self._link = Uplink(endpoint, name, protocol, outbox, spooler)
        try:
            self._link.start()
            if spooler:
                spooler.start(on_read=self._link.wake)
            with outbox.lock:
                if wait and not self._wait(lambda: protocol.ever_opened, seconds):
                    raise Timeout(f"the rbnb server at {self._address} did not answer in time")
        except BaseException:
            self._stop()
            raise
        exiting.close_at_exit(self)

    @property
    def name(self) -> str:
        return self._name

    @property
    def connected(self) -> bool:
        return self._protocol.connected

    @property
    def pending(self) -> int:
        """How many frames are flushed and not yet acknowledged, with those of earlier runs."""
        with self._outbox.lock:
            return self._outbox.pending

    @property
    def dropped(self) -> int:
        """How many frames `on_full="drop"` has dropped."""
        return self._outbox.dropped

    @property
    def refused(self) -> int:
        """How many frames the server has refused. `sync` or `close` hands them back."""
        return self._reports.refused

    def now(self) -> np.datetime64:
        """The time by the clock that stamps samples."""
        with self._outbox.lock:
            if (time := self._clock.date()) is None:
                raise Unavailable(f"source {self._name!r} has yet to learn the server's time")
        return as_datetime64(time)

    def register(
        self,
        name: str,
        *,
        dtype: Any = None,
        shape: int | Sequence[int] | None = None,
        unit: str | None = None,
        description: str | None = None,
        mime: str | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Describe a channel. What is not given stays as it is.

        `dtype` is a numpy number type, "text" or "blob", and `shape` that of one sample. Both are
        fixed by their first use, here or in `flush`. The rest can change at any time.
        `attributes` are JSON values, and are added to those that the channel has.
        """
        try:
            name = channel_name(name)
            if shape is not None:
                shape = tuple(map(index, shape if isinstance(shape, Sequence) else [shape]))
            extra = to_attributes(attributes)
        except (TypeError, ValueError) as error:
            raise InvalidFrame(f"cannot register {name!r}: {error}") from None
        kind = None if dtype is None else to_dtype(name, dtype)
        with self._outbox.lock:
            self._attend()
            change = Channel(kind, shape, unit, description, mime, extra)
            self._builder.channels.register(name, change)
            self._link.wake()

    def flush(
        self,
        data: Any,
        *,
        time: TimeLike | None = None,
        times: Any = None,
        rate: float | Fraction | None = None,
        gap: bool = False,
        channels: Sequence[str] | None = None,
        axis: int = 0,
        allow_future: bool = False,
        timeout: DurationLike | None = None,
    ) -> None:
        """Check, copy and queue one frame. A frame that is refused changes nothing.

        Parameters
        ----------
        data : dict, ChannelMap, DataFrame or array
            Channel names to values. With `rate` or `times` the first axis of a value is time;
            without, a value is one sample.
        time : time, optional
            The time of the sample or, with `rate`, of the first. By default, now.
        times : sequence of times, optional
            The time of each sample.
        rate : number, optional
            Samples a second. They continue the channel's run, unless this is its first flush, the
            rate differs, or `gap` or `time` is given. A new run with no `time` ends now, and gets
            a gap if it pauses for over a second.
        gap : bool
            Samples were missed: start a new run.
        channels : sequence of str, optional
            The names for a 2-D `data`, which has time on `axis`.
        allow_future : bool
            Accept times that are over an hour ahead of the server.
        timeout : duration, optional
            How long to wait for room in a full queue.
        """
        outbox, builder = self._outbox, self._builder
        with outbox.lock:
            now = self._clock.now()
            if self._reports.attention or outbox.size >= outbox.room:
                now = self._attend_to_flush(data, now, timeout)
            # A repeated dict takes so little time that each further call here would show.
            packer, record = builder.packer, None
            if packer and rate is None and times is None and channels is None and not (gap or axis):
                try:
                    stamp = now if time is None else self._time_of(time)
                    record = packer.pack(data, stamp) if stamp <= self._clock.horizon else None
                except (TypeError, ValueError):  # the builder will say what is wrong
                    pass
            if packer is None or record is None:
                when, allow_future = (time, times, rate, gap), allow_future or self._allow_future
                frame, size = builder.build(data, when, channels, axis, now, allow_future)
                if frame is not None:
                    outbox.add(frame, size, allow_future, builder.doubts, builder.stamps)
            elif packer.packing is outbox.packing:
                outbox.size += outbox.packing.size
                outbox.frames.append(record)
            else:
                outbox.add_record(record, packer.packing)
            if outbox.size >= outbox.seal_at:
                outbox.seal_full()
            if outbox.size >= self._protocol.wake_at_size:
                self._link.wake()
            if self._reports.attention:
                self._attend_after_flush()

    def sync(self, timeout: DurationLike | None = None, *, or_spooled: bool = False) -> None:
        """Return once every frame flushed so far is acknowledged, so on disk if it is archived.

        If the server has refused any since the last call, it then raises `InvalidFrame` with them.
        With `or_spooled`, it will also do if the frames are in the spool.
        """
        outbox, protocol, reports = self._outbox, self._protocol, self._reports
        with outbox.lock:
            self._attend()
            or_spooled = or_spooled and self._spooler is not None
            # Frames that other threads flush meanwhile are not waited for.
            goal, failures, raised = protocol.hurry(), protocol.failures, reports.last_refusal

            def done() -> bool:
                if or_spooled and outbox.oldest_id <= goal:
                    return all(each.spooled for each in outbox.batches if each.id <= goal)
                return outbox.oldest_id > goal and (protocol.is_described or or_spooled)

            def blocked() -> bool:
                is_new = protocol.failures > failures and not or_spooled
                return is_new and isinstance(protocol.obstacle, BLOCKING)

            self._link.hurry()
            self._wait(lambda: done() or blocked(), to_timeout(timeout))
            if not done():
                raise reports.counted(self._stuck("sync"), outbox.pending)
            reports.take_refusal()
            if reports.last_refusal and reports.last_refusal is not raised:  # in any thread
                raise reports.last_refusal

    def close(self, timeout: DurationLike | None = None) -> None:
        """Send the queue, and free the ring for another writer.

        It gives up after `timeout` or, by default, after 30 s without progress, and raises an error
        with the frames that are left. With a spool those stay there instead, and it waits only 2 s
        for a server that is away. Like `sync`, it raises for frames that the server has refused.
        """
        outbox, protocol, seconds = self._outbox, self._protocol, to_timeout(timeout)
        with outbox.lock:
            if self._closed:
                return self._join_close(seconds)
            self._closed, self._reports.attention, protocol.finishing = "is closed", True, True
            protocol.hurry()
            self._link.hurry()
            outbox.changed.notify_all()
        error = None
        try:
            with outbox.lock:
                self._drain(seconds, _PATIENCE_SECONDS if timeout is None else math.inf)
                if protocol.is_drained:
                    wait_until(outbox.changed, lambda: protocol.ended, _GOODBYE_SECONDS)
        except KeyboardInterrupt:
            if self.pending and not self._spooler:
                log.error("source %r gives up %d unacknowledged frames", self._name, self.pending)
            raise
        finally:
            self._stop()
            exiting.forget(self)
            with outbox.lock:
                self._outcome.append(error := self._last_error())
                outbox.changed.notify_all()
        try:
            return self._reports.emit_warnings()
        finally:
            if error:  # also if a warning was made an error
                exiting.note(error)
                raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else "connected" if self.connected else "offline"
        return f"<Source {self._name!r} at {self._address}, {state}, {self.pending} pending>"

    def _time_of(self, time: Any) -> int:
        return self._clock.at(time.steady) if type(time) is Arrival else to_time(time)

    def _attend_to_flush(self, data: Any, now: int, timeout: DurationLike | None) -> int:
        """Returns the time of the call, by the clock as it is after any wait for room."""
        if isinstance(data, ChannelMap):
            note_flush(data, done=False)
        called, was_settled = steady_ns(), self._clock.settled
        self._attend()
        if self._outbox.size >= self._outbox.room:
            self._outbox.limit_doubts(self._clock.now())
        if not self._has_room():
            waits = self._builder.stamper.waits
            waits.for_room = MAX_TIME
            try:
                self._make_room(timeout)
            finally:
                waits.for_room = self._clock.now()
        return now if self._clock.settled == was_settled else self._clock.at(called)

    def _attend_after_flush(self) -> None:
        if self._closed and self._outbox.frames:  # by a signal handler, during the flush
            raise Closed(f"source {self._name!r} {self._closed}")
        self._reports.emit_warnings()

    def _attend(self) -> None:
        """Raise or warn of what has happened since the last call."""
        if self._closed:
            raise Closed(f"source {self._name!r} {self._closed}")
        if failure := self._reports.failure:
            self._failure_raised = True
            raise failure.with_traceback(None)
        self._reports.attention = False
        self._reports.emit_warnings()

    def _tell(self, found: Disagreement | None) -> None:
        if found:
            self._reports.warn(found.describe(self._name))
        self._link.wake()  # to tell the server

    def _wait(self, ready: Callable[[], bool], seconds: float) -> bool:
        began, deadline, changed = steady_ns(), monotonic() + seconds, self._outbox.changed
        try:
            while True:
                left = deadline - monotonic()
                woken = wait_until(changed, lambda: self._reports.attention or ready(), left)
                self._attend()
                if ready() or not woken:
                    return ready()
        finally:
            self._builder.stamper.waits.add(steady_ns() - began, self._clock.now())

    def _has_room(self) -> bool:
        outbox, spooler = self._outbox, self._spooler
        if outbox.size < outbox.room:
            return True
        return bool(spooler and not (outbox.is_full or spooler.lags))

    def _make_room(self, timeout: DurationLike | None) -> None:
        outbox, spooler, dropped = self._outbox, self._spooler, self._outbox.dropped
        outbox.seal()
        self._link.wake()

        def is_settled() -> bool:
            """Waiting for the spool is no case for `on_full`."""
            while self._on_full == "drop" and outbox.is_full and outbox.drop_oldest():
                pass
            if spooler and not self._has_room():
                spooler.wake(pressed=bool(self._protocol.obstacle or not self.connected))
            if outbox.is_full and self._on_full == "drop":
                return not (spooler and outbox.spill.frames and not spooler.failure)
            return self._has_room() or (outbox.is_full and self._on_full == "raise")

        what = "spool" if spooler and not spooler.failure else "queue"
        if not self._wait(is_settled, to_timeout(timeout)):
            raise Timeout(f"source {self._name!r}: its {what} stayed full; {_NOT_QUEUED}")
        if self._on_full == "raise" and outbox.is_full:
            raise QueueFull(
                f"source {self._name!r}: its {what} of {format_size(outbox.capacity)} is full,"
                f" with {outbox.pending:,} frames; {_NOT_QUEUED}"
            )
        if dropped == 0 < outbox.dropped:
            log.warning("source %r drops its oldest frames, since its %s is full", self._name, what)

    def _drain(self, seconds: float, patience: float) -> None:
        outbox, protocol = self._outbox, self._protocol
        deadline = monotonic() + seconds

        def progress_within(limit: float) -> bool:
            before = protocol.progress
            limit = min(limit, deadline - monotonic())
            return wait_until(
                outbox.changed, lambda: protocol.progress != before or protocol.ended, limit
            )

        while not (protocol.is_drained or protocol.ended):
            if progress_within(min(_GOODBYE_SECONDS, patience)):
                continue
            is_away = protocol.obstacle or not protocol.connected
            if self._spooler and is_away and not self._spooler.failure and patience < math.inf:
                return
            if monotonic() < deadline:
                log.warning("source %r waits to send %d frames", self._name, outbox.pending)
            if not progress_within(patience - _GOODBYE_SECONDS):
                return

    def _stop(self) -> None:
        self._link.stop()
        if self._spooler:
            self._spooler.close()

    def _last_error(self) -> Error | None:
        """What `close` has to raise."""
        protocol, reports, spooler = self._protocol, self._reports, self._spooler
        if spooler and spooler.failure and self._outbox.pending:
            protocol.keeps_frames = False
            return protocol.give_up(spooler.failure)
        if reports.failure:
            return None if self._failure_raised else reports.failure
        if spooler and (count := self._outbox.pending):
            cause = protocol.obstacle or "the server is slow, or the ring has another writer"
            left = f"{frames_text(count)} in {spooler.folder}"
            log.warning("source %r leaves %s for its next run: %s", self._name, left, cause)
        elif not protocol.is_drained:
            return protocol.give_up(self._stuck("close"))
        return reports.take_refusal()

    def _join_close(self, seconds: float) -> None:
        """If another thread is still sending the queue, this one must not report success."""
        if self._outcome:
            return
        self._drain(seconds, _PATIENCE_SECONDS)
        if self._protocol.is_drained and not self._protocol.ended:
            return
        if not wait_until(self._outbox.changed, lambda: self._outcome, _GOODBYE_SECONDS):
            raise self._reports.counted(self._stuck("close"), self._outbox.pending)
        if error := self._outcome[0]:
            raise error

    def _stuck(self, call: str) -> Error:
        obstacle = self._protocol.obstacle
        cause = obstacle or f"the server at {self._address} does not answer"
        kind = type(obstacle) if isinstance(obstacle, BLOCKING) else Timeout
        return kind(f"source {self._name!r} could not {call}: {cause}")

    def _disown(self) -> None:
        """A forked child has the queue but not its threads, and the lock may be held for ever."""
        self._outbox.lock = threading.RLock()
        self._outbox.changed = threading.Condition(self._outbox.lock)
        self._closed, self._reports.attention = "belongs to the parent process; open your own", True
        self._outcome.append(None)
