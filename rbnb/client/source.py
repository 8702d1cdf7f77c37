"""The writer of one ring."""

import logging
import math
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from operator import index
from time import monotonic
from typing import Any, Literal, Self

import numpy as np

from rbnb.client import exiting
from rbnb.client.arguments import to_puts
from rbnb.client.channel_map import ChannelMap, Put, note_flush
from rbnb.client.connection import wait_until
from rbnb.client.framer import Framer
from rbnb.client.outbox import Outbox
from rbnb.client.server_clock import PROVISIONAL_END, ServerClock, settled
from rbnb.client.uplink import BLOCKING, Uplink, unacknowledged
from rbnb.model.channel import Channel, to_attributes
from rbnb.model.errors import (
    Closed,
    DataWarning,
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
from rbnb.model.times import SECOND, DurationLike, TimeLike, as_datetime64, to_timeout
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
    on_full : "block", "drop" or "raise"
        What `flush` does when that is full: wait, drop the oldest and count them in `dropped`,
        or raise `QueueFull`.
    wait : bool
        If false, start offline instead of connecting first.
    takeover : bool
        Displace another writer at once. Otherwise wait up to 10 s for it, then raise `SourceBusy`.
    allow_future : bool
        Accept times that are over an hour ahead of the server.
    track_clock : bool
        Keep runs near the clock, in steps too small to be gaps, though the device drifts.
    clock : "local" or "server"
        Whose clock stamps samples. "server" is for a machine that does not know the time.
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
        on_full: Literal["block", "drop", "raise"] = "block",
        wait: bool = True,
        takeover: bool = False,
        allow_future: bool = False,
        track_clock: bool = False,
        clock: Literal["local", "server"] = "local",
        timeout: DurationLike | None = 30,
    ) -> None:
        if clock not in ("local", "server"):
            raise InvalidArgument(f"clock {clock!r} is not 'local' or 'server'")
        if on_full not in ("block", "drop", "raise"):
            raise InvalidArgument(f"on_full {on_full!r} is not 'block', 'drop' or 'raise'")
        self._name = writable_source_name(name)
        endpoint = resolve(server, token, tls)
        self._address = endpoint.address
        self._on_full = on_full
        self._allow_future = allow_future
        self._closed = ""  # or why it takes no more
        self._refusal_raised = False
        self._framer = Framer(
            self._name,
            server_clock=ServerClock() if clock == "server" else None,
            track_clock=track_clock,
        )
        self._now = self._framer.now
        self._outbox = Outbox(to_size(queue_bytes, "queue_bytes"))
        seconds = to_timeout(timeout)
        opening = pb.Open(
            source=self._name,
            limits=encode_limits(Wish.parse(cache, archive, max_bytes, max_age)),
            takeover=takeover,
            # The server gives up on a busy ring just before we would, and says why.
            wait=int(min(seconds, 3600) * 0.8 * SECOND) if wait else None,
        )
        self._link = Uplink(endpoint, opening, self._outbox, self._framer, patient=not wait)
        try:
            if wait:
                with self._outbox.lock:
                    if not self._wait(lambda: self._link.ever_opened, seconds):
                        raise Timeout(f"the rbnb server at {self._address} did not answer in time")
        except BaseException:
            self._link.stop()
            raise
        exiting.close_at_exit(self)

    @property
    def name(self) -> str:
        return self._name

    @property
    def connected(self) -> bool:
        return self._link.connected

    @property
    def pending(self) -> int:
        """How many frames are flushed, and not yet acknowledged."""
        with self._outbox.lock:
            return self._outbox.pending

    @property
    def dropped(self) -> int:
        """How many frames `on_full="drop"` has dropped."""
        return self._outbox.dropped

    def now(self) -> np.datetime64:
        """The time by the clock that stamps samples."""
        if (time := self._now()) < PROVISIONAL_END:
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
            self._framer.register(name, Channel(kind, shape, unit, description, mime, extra))
            self._outbox.changed.notify_all()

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
            rate differs, or `gap` or `time` is given. A new run with no `time` ends now.
        gap : bool
            Samples were missed: start a new run.
        channels : sequence of str, optional
            The names for a 2-D `data`, which has time on `axis`.
        allow_future : bool
            Accept times that are over an hour ahead of the server.
        timeout : duration, optional
            How long to wait for room in a full queue.
        """
        outbox, link = self._outbox, self._link
        now = self._now()  # before any wait for room
        if (
            time is None
            and times is None
            and rate is None
            and channels is None
            and not (gap or axis)
        ):
            # The usual frame is like the last, and takes so little time that each test here shows.
            with outbox.lock:
                ready = not link.attention and outbox.size < outbox.limit
                try:
                    queued = self._framer.again(data, now) if ready else None
                except (TypeError, ValueError):  # the long path says what is wrong
                    queued = None
                if queued:
                    if queued[1] is outbox.form:
                        outbox.size += queued[0]
                        outbox.repeats.append(queued[2])
                    else:
                        outbox.add(queued)
                    size = outbox.size
                    if size >= link.wake_at or size > outbox.limit or link.attention:
                        self._follow_up()
                    return
        framer = self._framer
        plain = type(data) is dict and times is None and channels is None and not (gap or axis)
        if is_map := not plain and isinstance(data, ChannelMap):
            note_flush(data, done=False)
        with outbox.lock:
            if link.attention:
                self._attend()
            if outbox.size >= outbox.limit:
                self._wait_for_room(timeout)
                framer.held_up = self._now()
            if now < PROVISIONAL_END:
                now = settled(now, framer.shift)
            try:
                if plain and rate is None:
                    queued = framer.row(data, time, now, allow_future or self._allow_future)
                elif not (plain and time is None and (queued := framer.continued(data, rate))):
                    puts = to_puts(data, Put("", None, time, times, rate, gap), channels, axis)
                    queued = framer.frame(puts, now, allow_future or self._allow_future)
            except InvalidArgument as error:
                raise InvalidFrame(str(error)) from None
            except (TypeError, ValueError) as error:
                raise InvalidFrame(f"cannot make a frame of these arguments: {error}") from error
            if queued is not None:
                outbox.add(queued)
            self._follow_up()
        if is_map:
            note_flush(data, done=True)

    def sync(self, timeout: DurationLike | None = None) -> None:
        """Return once every frame flushed so far is acknowledged, so on disk if it is archived."""
        outbox, link = self._outbox, self._link
        with outbox.lock:
            self._attend()
            # Frames that other threads flush meanwhile are not waited for.
            goal, failures, refusal = outbox.flushed, link.failures, link.last_refusal

            def done() -> bool:
                described = not self._framer.unsent and all(each.count for each in outbox.sent)
                return described and outbox.settled >= goal

            def blocked() -> bool:
                return link.failures > failures and isinstance(link.obstacle, BLOCKING)

            link.hurry()
            self._wait(
                lambda: done() or blocked() or link.last_refusal is not refusal, to_timeout(timeout)
            )
            if link.last_refusal and link.last_refusal is not refusal:  # raised in another thread
                raise link.last_refusal
            if not done():
                raise self._stuck("sync")

    def close(self, timeout: DurationLike | None = None) -> None:
        """Send the queue, and free the ring for another writer.

        Raises an error with the count of unacknowledged frames after `timeout` or, by default,
        after 30 s without progress.
        """
        outbox, link, seconds = self._outbox, self._link, to_timeout(timeout)
        patience = _PATIENCE_SECONDS if timeout is None else math.inf
        with outbox.lock:
            if self._closed:
                if link.ended:
                    return
                # Another thread is still sending the queue, and this one must not report success.
                self._drain(seconds, patience)
                if link.refusal:
                    raise link.refusal
                if not link.drained:
                    raise self._stuck("close")
                return
            self._closed, link.attention = "is closed", True
            link.finish()
        try:
            with outbox.lock:
                self._drain(seconds, patience)
                if link.refusal and not self._refusal_raised:
                    raise link.refusal
                if not link.drained and not link.refusal:
                    raise self._stuck("close")
                wait_until(outbox.changed, lambda: link.ended, _GOODBYE_SECONDS)
                self._warn()
        except KeyboardInterrupt:
            if self.pending:
                log.error("source %r gives up %d unacknowledged frames", self._name, self.pending)
            raise
        finally:
            link.stop()
            exiting.forget(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else "connected" if self.connected else "offline"
        return f"<Source {self._name!r} at {self._address}, {state}, {self.pending} pending>"

    def _follow_up(self) -> None:
        """After a frame has been queued."""
        outbox, link = self._outbox, self._link
        if self._closed and outbox.waiting:  # by a signal handler, during the flush
            self._attend()
        if outbox.size >= link.wake_at:
            link.wake_at = sys.maxsize
            outbox.changed.notify_all()
        if self._on_full == "drop" and outbox.size > outbox.limit:
            self._drop_oldest()

    def _attend(self) -> None:
        """Raise or warn of what has happened since the last call."""
        link = self._link
        if self._closed:
            raise Closed(f"source {self._name!r} {self._closed}")
        if refusal := link.refusal:
            if link.ended:
                self._refusal_raised = True
            else:
                link.refusal = None
            raise refusal.with_traceback(None)
        link.attention = False
        self._warn()

    def _warn(self) -> None:
        while self._link.warnings:
            warnings.warn(self._link.warnings.pop(0), DataWarning, stacklevel=4)

    def _wait(self, ready: Callable[[], bool], seconds: float) -> bool:
        deadline = monotonic() + seconds
        while True:
            left = deadline - monotonic()
            woken = wait_until(self._outbox.changed, lambda: self._link.attention or ready(), left)
            self._attend()
            if ready() or not woken:
                return ready()

    def _wait_for_room(self, timeout: DurationLike | None) -> None:
        outbox = self._outbox
        if self._on_full == "raise":
            raise QueueFull(
                f"source {self._name!r}: its queue of {format_size(outbox.limit)} is full,"
                f" with {outbox.pending:,} frames; {_NOT_QUEUED}"
            )
        if self._on_full == "block" and not self._wait(
            lambda: outbox.size < outbox.limit, to_timeout(timeout)
        ):
            raise Timeout(f"source {self._name!r}: its queue stayed full; {_NOT_QUEUED}")

    def _drop_oldest(self) -> None:
        before = self._outbox.dropped
        self._outbox.drop_oldest()
        if before == 0 < self._outbox.dropped:
            log.warning("source %r drops its oldest frames, since its queue is full", self._name)

    def _drain(self, seconds: float, patience: float) -> None:
        outbox, link = self._outbox, self._link
        deadline = monotonic() + seconds

        def progress_within(limit: float) -> bool:
            acks = outbox.acks
            limit = min(limit, deadline - monotonic())
            return wait_until(outbox.changed, lambda: outbox.acks != acks or link.ended, limit)

        while not (link.drained or link.ended):
            if not progress_within(min(_GOODBYE_SECONDS, patience)):
                if monotonic() < deadline:
                    log.warning("source %r waits to send %d frames", self._name, outbox.pending)
                if not progress_within(patience - _GOODBYE_SECONDS):
                    return

    def _stuck(self, call: str) -> Error:
        obstacle = self._link.obstacle
        cause = obstacle or f"the server at {self._address} does not answer"
        kind = type(obstacle) if isinstance(obstacle, BLOCKING) else Timeout
        error = kind(f"source {self._name!r} could not {call}: {cause}")
        return unacknowledged(error, self._outbox.pending)

    def _disown(self) -> None:
        """A forked child has the queue but not its thread, and the lock may be held for ever."""
        self._outbox.lock = threading.RLock()
        self._outbox.changed = threading.Condition(self._outbox.lock)
        self._closed, self._link.attention = "belongs to the parent process; open your own", True
        self._link.ended = True
