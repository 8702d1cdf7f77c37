"""Writes the server's log and metrics to its own sources, `_log` and `_metrics`, once a second."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.channel import Channel, SampleType
from rbnb.model.clocks import RELEASED, TOLERANCE, rough_duration
from rbnb.model.column import Column, Numbers, Strings
from rbnb.model.errors import Error
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.limits import LimitsRequest
from rbnb.model.times import DAY, HOUR
from rbnb.model.timing import Timing
from rbnb.server.hub import Hub
from rbnb.server.telemetry.log_buffer import LogBuffer
from rbnb.server.telemetry.status import METRIC_UNITS, StatusReporter
from rbnb.store import Append, MoveTimesBack, Open, SaveRecords

PERIOD_SECONDS = 1.0
OWN_SOURCES = ("_log", "_metrics", "_jobs")

_LOG = LimitsRequest(cache=100, archive=100_000, max_bytes=16 << 20)
# The metrics stay in memory, so that an idle server never wakes its disk.
_METRICS = LimitsRequest(cache=3600, archive=0)
_GRACE = HOUR  # how long to wait for a wrong clock to be corrected
_TEXT = SampleType("text")


class OwnSourcesWriter:
    """The background task that appends to `_log` and `_metrics`."""

    def __init__(self, hub: Hub, log_buffer: LogBuffer, reporter: StatusReporter) -> None:
        self._hub = hub
        self._log_buffer = log_buffer
        self._reporter = reporter
        self._stopping = asyncio.Event()

    async def start(self) -> None:
        await self._record()
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Stop the task, and return once the last log entries are stored."""
        self._stopping.set()
        await self._task

    async def _run(self) -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), PERIOD_SECONDS)
            last = self._stopping.is_set()
            await self._record()

    async def _record(self) -> None:
        for write in (self._move_back_future_times, self._write_log, self._write_metrics):
            try:
                await write()
            except (Error, OSError) as error:  # log entries stay buffered until there is room
                self._hub.log.warning("the server cannot write a source of its own: %s", error)

    async def _move_back_future_times(self) -> None:
        """Move back the frames that a wrong clock dated in the future.

        Otherwise they would stay the newest until the clock reached those dates, and a request for
        the last minutes would give them instead of the present.
        """
        clock, store = self._hub.clock.read(), self._hub.store
        # Do nothing if the clock shows a date before rbnb's release. If it is otherwise plainly
        # wrong, wait an hour, and then move only frames that are over a day ahead.
        if clock.time < RELEASED or (clock.is_unset and self._hub.clock.doubted < _GRACE):
            return
        tolerance = DAY if clock.is_unset else TOLERANCE
        for name in OWN_SOURCES:
            if (lead := self._newest_time(name) - clock.time) > tolerance:
                await asyncio.wrap_future(store.submit(MoveTimesBack(name, clock.time, lead)))
                self._hub.log.warning(
                    "the newest frames of %r were dated ahead of the clock, and have been moved"
                    " back by up to %s",
                    name,
                    rough_duration(lead),
                )

    async def _write_log(self) -> None:
        if entries := self._log_buffer.waiting():
            times, *texts = zip(*entries, strict=True)
            columns = [
                Strings.of(name, _TEXT, [each.encode(errors="backslashreplace") for each in values])
                for name, values in zip(("level", "message"), texts, strict=True)
            ]
            block = await self._next_block("_log", _LOG, times, columns)
            change = SaveRecords("_log", self._hub.clock.records(), block=block)
            await asyncio.wrap_future(self._hub.store.submit(change))
            self._log_buffer.stored(len(entries))

    async def _write_metrics(self) -> None:
        metrics = self._reporter.measure()
        values = np.array([[value] for value in metrics.values()], "<f8")
        column = Numbers(tuple(metrics), SampleType("float64"), values)
        block = await self._next_block("_metrics", _METRICS, [time.time_ns()], [column])
        store = self._hub.store
        known = ring.catalog.channels if (ring := store.rings.get("_metrics")) else {}
        new = [(name, Channel(unit=METRIC_UNITS[name])) for name in metrics if name not in known]
        await asyncio.wrap_future(store.submit(Append("_metrics", block=block, channels=new)))

    async def _next_block(
        self, name: str, limits: LimitsRequest, times: Sequence[int], columns: Sequence[Column]
    ) -> Block:
        """Build a block with a frame for each of `times`, and create its ring if need be."""
        if name not in self._hub.store.rings:  # opening it again would undo a user's resize
            await asyncio.wrap_future(self._hub.store.submit(Open(name, limits)))
        # The clock may step back, but a window of the log must have its entries in their order.
        until_now = np.minimum(np.array(times, np.int64), time.time_ns())
        timing = Timing([np.maximum.accumulate(np.maximum(until_now, self._newest_time(name)))])
        track = Track(FrameLayout.even(len(times), 1), timing, tuple(columns))
        return Block(0, len(times), [track])

    def _newest_time(self, name: str) -> int:
        ring = self._hub.store.rings.get(name)
        return max(ring.catalog.last_times().values(), default=0) if ring else 0
