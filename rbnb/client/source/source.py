"""`Source`, the public class that writes frames into one ring."""

import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from operator import index
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from rbnb.client import exit_hooks
from rbnb.client.channel_map import ChannelMap, note_flush
from rbnb.client.source.closer import Closer
from rbnb.client.source.frames.builder import Builder
from rbnb.client.source.frames.queued_frame import LateMode
from rbnb.client.source.queue.outbox import Outbox
from rbnb.client.source.queue.sessions import Timescale, WriteSession
from rbnb.client.source.reports import Reports
from rbnb.client.source.sender.protocol import WriteProtocol
from rbnb.client.source.sender.uplink import Uplink
from rbnb.client.source.spool.spooler import Spooler
from rbnb.client.source.timing.clock import SourceClock
from rbnb.client.source.waiter import Waiter
from rbnb.model.channel import Channel, to_attributes
from rbnb.model.clocks import ArrivalTime, ClockDisagreement
from rbnb.model.errors import InvalidArgument, InvalidFrame, Unavailable
from rbnb.model.limits import LimitsRequest, to_size
from rbnb.model.names import channel_name, writable_source_name
from rbnb.model.samples import to_dtype
from rbnb.model.times import SECOND, DurationLike, TimeLike, as_datetime64, to_time, to_timeout
from rbnb.system.clocks import steady_ns
from rbnb.system.context_manager import ClosedOnExit
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import HasAddress, TLSLike, resolve
from rbnb.wire.messages import encode_limits


class Source(ClosedOnExit):
    """Writes frames into the ring of this name, which it creates or appends to.

    All methods are thread-safe. An existing ring keeps any limit that is not given, and ignores any
    that would shrink it. A new ring has only the limits that are given. If none of `archive`,
    `max_bytes` and `max_age` is given, it keeps 4 GiB of samples and times, or an eighth of the
    server's free disk if that is less.

    Parameters
    ----------
    name : str
    server : str or Server, optional
        By default `$RBNB_SERVER`, or else 127.0.0.1:3333. For a cluster, give several addresses,
        separated by commas.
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
        A folder in which frames are saved once they have gone half a second without an ack. The
        next source that opens this folder sends what is left there.
    spool_bytes : int or str
        How much the spool may hold.
    on_full : "block", "drop" or "raise"
        What `flush` does when the queue is full, or the spool if there is one: wait, drop the
        oldest frames and count them in `dropped`, or raise `QueueFull`.
    wait : bool
        If false, start offline instead of connecting first.
    takeover : bool
        Displace another writer at once. Otherwise wait up to 10 s for it, then raise `SourceBusy`.
    late : "refuse", "merge" or "replace", optional
        What to do with a given time that is earlier than its channel's newest. By default `flush`
        raises `InvalidFrame`. "merge" stores the sample, unless it repeats a stored one. "replace"
        also hides what the channel holds from the frame's first time to its last. Samples that the
        clock stamps are never refused as late.
    backfill : bool
        Write beside the ring's live writer, unseen by monitors and triggers. Every sample needs its
        own time, and `late` is "merge" unless it is "replace".
    allow_future : bool
        Accept times that are over an hour ahead of the server.
    track_clock : bool
        Correct the drift of runs that were started without `time=`, so that they stay near the
        clock. The corrections are too small to show as gaps.
    clock : "auto", "local" or "server"
        Whose clock stamps samples. "auto" uses this machine's clock if it is within a minute of the
        server's, or if the server's is evidently unset. Otherwise it uses the server's.
    timeout : duration, optional
        How long opening may take.
    """

    _PATIENCE = 3600  # at most so many seconds of `timeout` count for the wait for a busy ring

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
        late: Literal["refuse", "merge", "replace"] | None = None,
        backfill: bool = False,
        allow_future: bool = False,
        track_clock: bool = False,
        clock: Literal["auto", "local", "server"] = "auto",
        timeout: DurationLike | None = 30,
    ) -> None:
        if clock not in ("auto", "local", "server"):
            raise InvalidArgument(f"clock {clock!r} is not 'auto', 'local' or 'server'")
        if on_full not in ("block", "drop", "raise"):
            raise InvalidArgument(f"on_full {on_full!r} is not 'block', 'drop' or 'raise'")
        if backfill and takeover:
            raise InvalidArgument("a backfill writes beside the live writer, and cannot take over")
        self._backfill = backfill = bool(backfill)
        self._late = self._checked_mode(late, "merge" if backfill else "refuse")
        self._late_of_flush: LateMode | None = None  # what the last flush passed as `late`
        self._name = name = writable_source_name(name)
        endpoint, seconds = resolve(server, token, tls), to_timeout(timeout)
        limit, capacity = to_size(queue_bytes, "queue_bytes"), to_size(spool_bytes, "spool_bytes")
        opening = pb.Open(
            source=name,
            limits=encode_limits(LimitsRequest.parse(cache, archive, max_bytes, max_age)),
            takeover=takeover,
            backfill=backfill,
            skips=True,
            # The server must stop waiting for a busy ring before our own timeout, since its error
            # names the cause.
            wait=int(min(seconds, self._PATIENCE) * 0.8 * SECOND) if wait else None,
        )
        self._address = endpoint.address
        self._on_full = on_full
        self._allow_future = allow_future
        self._reports = reports = Reports(name, limit)
        self._clock = SourceClock(
            clock, lambda text: reports.warn(f"source {name!r}: {text}"), self._on_disagreement
        )
        self._builder = builder = Builder(
            name, self._clock, reports.warn, track_clock=track_clock, backfill=backfill
        )
        session = WriteSession(Timescale.of(self._clock))
        session.limits = opening.limits.SerializeToString()
        self._outbox = outbox = Outbox(limit, session, builder.channels)
        self._use_mode(None)
        spooler = None
        if spool is not None:
            folder = Path(spool).expanduser().absolute()
            spooler = Spooler(
                folder, name, capacity, (outbox, self._clock, reports), backfill=backfill
            )
        sessions = [*spooler.sessions] if spooler else [session]
        parts = outbox, builder, self._clock, reports
        self._protocol = protocol = WriteProtocol(opening, sessions, parts, start_offline=not wait)
        if spooler:
            protocol.keeps_frames, protocol.on_refusal = True, spooler.save_refused
        self._uplink = uplink = Uplink(endpoint, protocol, spooler)
        waits = builder.stamper.waits
        self._waiter = Waiter(
            name, self._address, outbox, protocol, uplink, spooler, reports, self._clock, waits
        )
        self._closer = Closer(self._waiter)
        try:
            uplink.start()
            if spooler:
                spooler.start(on_read=uplink.wake)
            if wait:
                with outbox.lock:
                    self._waiter.until_open(seconds)
        except BaseException:
            self._closer.stop()
            raise
        exit_hooks.close_at_exit(self._closer)

    @property
    def name(self) -> str:
        """The name of the source, which is also that of its ring."""
        return self._name

    @property
    def connected(self) -> bool:
        """Whether the source has its ring open on the server. If not, it queues its frames."""
        return self._protocol.connected

    @property
    def pending(self) -> int:
        """How many frames are not yet acknowledged, including any found in the spool."""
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

    @property
    def repeats(self) -> int:
        """How many samples the server has passed over, since it had them already."""
        return self._protocol.repeats

    def now(self) -> np.datetime64:
        """Return the current time by the clock that stamps this source's samples."""
        with self._outbox.lock:
            if (time := self._clock.best_time()) is None:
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
        fixed by their first use, here or in `flush`. The rest can change at any time, and holds
        from the next flush on. `attributes` are JSON values, and are added to those that the
        channel has.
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
            self._waiter.raise_or_warn()
            change = Channel(kind, shape, unit, description, mime, extra)
            self._builder.register(name, change)
            self._queue_changes()
            self._uplink.wake()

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
        late: Literal["refuse", "merge", "replace"] | None = None,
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
            Samples a second. The samples continue the channel's run, unless this is its first
            flush, the rate differs, or `gap` or `time` is given. A new run with no `time` ends now,
            and gets a gap if it pauses for over a second.
        gap : bool
            Samples were missed: start a new run.
        channels : sequence of str, optional
            The names for a 2-D `data`, which has time on `axis`.
        late : "refuse", "merge" or "replace", optional
            For this frame, in place of the source's `late`.
        allow_future : bool
            Accept times that are over an hour ahead of the server.
        timeout : duration, optional
            How long to wait for room in a full queue.
        """
        outbox, builder = self._outbox, self._builder
        with outbox.lock:
            now = self._clock.now()
            if self._reports.has_news or outbox.size >= outbox.room:
                now = self._before_flush(data, now, timeout)
            if late is not self._late_of_flush:
                self._use_mode(late)
            # The fast path, for a dict with the same keys as the last. It is written inline, since
            # it is so quick that each extra call would show.
            packer, row = builder.packer, None
            if packer and rate is None and times is None and channels is None and not (gap or axis):
                try:
                    if time is None:
                        stamp, mode = now, None
                    elif type(time) is ArrivalTime:  # type: ignore[comparison-overlap]
                        stamp, mode = self._clock.at(time.steady), None
                    else:
                        stamp, mode = to_time(time), builder.late
                    row = packer.pack(data, stamp, mode) if stamp <= self._clock.horizon else None
                except (TypeError, ValueError):  # the builder will say what is wrong
                    pass
            if packer is None or row is None:
                when, allow_future = (time, times, rate, gap), allow_future or self._allow_future
                frame, size = builder.build(data, when, channels, axis, now, allow_future)
                if builder.channels.unqueued:
                    self._queue_changes()
                if frame is not None:
                    outbox.add(frame, size, allow_future, builder.jumps, builder.stamps)
            elif (packing := packer.packing) is None:
                outbox.add(*row)
            elif packing is outbox.packing:
                outbox.size += packing.size
                outbox.frames.append(row)
            else:
                outbox.add_record(row, packing)
            if outbox.size >= outbox.batch_full_at:
                outbox.close_full_batch()
            if outbox.size >= self._protocol.wake_at_size:
                self._uplink.wake()
            if self._reports.has_news:
                self._after_flush()

    def sync(self, timeout: DurationLike | None = None, *, or_spooled: bool = False) -> None:
        """Return once every frame flushed so far is acknowledged.

        Frames of an archived ring are then on the server's disk. If the server has refused any
        frames since the last call, this raises `InvalidFrame` with them. With `or_spooled`, frames
        that are saved in the spool need not be acknowledged.
        """
        with self._outbox.lock:
            self._waiter.until_synced(to_timeout(timeout), or_spooled=or_spooled)

    def close(self, timeout: DurationLike | None = None) -> None:
        """Send the queue, and free the ring for another writer.

        It gives up after `timeout` or, by default, after 30 s without progress, and raises an error
        with the frames that are left. With a spool those frames stay in the spool instead, and
        `close` waits only 2 s for a server that is away. Like `sync`, it raises for frames that the
        server has refused.
        """
        self._closer.close(timeout)

    def __repr__(self) -> str:
        state = "closed" if self._waiter.closed else "connected" if self.connected else "offline"
        return f"<Source {self._name!r} at {self._address}, {state}, {self.pending} pending>"

    def _checked_mode(self, late: LateMode | None, default: LateMode) -> LateMode:
        if late is None:
            return default
        if not isinstance(late, str) or late not in get_args(LateMode):
            raise InvalidArgument(f"late {late!r} is not 'refuse', 'merge' or 'replace'")
        if late == "refuse" and self._backfill:
            raise InvalidArgument("a backfill takes late 'merge' or 'replace', not 'refuse'")
        return late

    def _use_mode(self, late: LateMode | None) -> None:
        """Set the mode of the next frames, from the `late` of a flush."""
        self._outbox.use_mode(mode := self._checked_mode(late, self._late))
        self._builder.late, self._late_of_flush = mode, late

    def _queue_changes(self) -> None:
        """Move the changes to channels from the builder to the queue."""
        builder = self._builder
        self._outbox.add_changes(builder.channels.unqueued, must_follow=builder.must_follow)
        builder.channels.unqueued, builder.must_follow = {}, False

    def _before_flush(self, data: Any, now: int, timeout: DurationLike | None) -> int:
        """Raise or warn of background events, and wait for room if the queue is full.

        Returns the time of the `flush` call, which is usually `now`. But if the source first
        learned the server's time during the wait, the same moment is stamped again by the corrected
        clock.
        """
        if isinstance(data, ChannelMap):
            note_flush(data, done=False)
        called, was_settled = steady_ns(), self._clock.settled
        self._waiter.raise_or_warn()
        if self._outbox.size >= self._outbox.room:
            self._waiter.until_room(self._on_full, timeout)
        return now if self._clock.settled == was_settled else self._clock.at(called)

    def _after_flush(self) -> None:
        """Emit the warnings that this flush has caused."""
        if self._waiter.closed and self._outbox.frames:  # a signal handler closed it mid-flush
            self._waiter.raise_or_warn()
        self._reports.emit_warnings()

    def _on_disagreement(self, found: ClockDisagreement | None) -> None:
        if found:
            self._reports.warn(found.describe(self._name))
        self._uplink.wake()  # the disagreement is reported to the server


class ImpatientSource(Source):
    """A source that raises `SourceBusy` at once, for a program that can backfill instead."""

    _PATIENCE = 0
