"""Stores readings as frames of one source, and carries on when a value is refused.

A reading is stored at its own time, in whatever order it comes. The server passes over repeats.

A value that its channel cannot take is *unfit*. It is kept as text in `CHANNEL/unfit`. If no more
channels can be made, it is kept as `NAME VALUE` in the source's one shared channel, `unfit`. If
that fails too, it is reported as lost.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from time import monotonic
from typing import Any

import numpy as np

import rbnb
from rbnb.devices.readings.fields import (
    ERROR_WORDS,
    Fields,
    Quantity,
    Unreadable,
    format_value,
    legal_name,
    to_value,
)
from rbnb.devices.readings.tally import Tally, quoted
from rbnb.devices.readings.ties import TieDetector
from rbnb.devices.wall_clock import WallClock
from rbnb.model.channel import MAX_CHANNELS, SHARED_UNFIT, SampleType
from rbnb.model.clocks import TOLERANCE, ArrivalTime
from rbnb.model.errors import cause_of
from rbnb.model.samples import EXACT_IN_FLOAT64
from rbnb.model.times import MIN_TIME, as_datetime64, format_time, to_time
from rbnb.system.clocks import steady_ns

POLL_SECONDS = 0.2
# Kinds of problem, for the tally.
UNFIT = "unfit values"
LOST = "values lost"

_STALL_SECONDS, _SHORT_SYNC_SECONDS = 1.0, 0.01
# A frame that creates a channel is *unconfirmed* until the server has accepted or refused it, and
# so are those after it. A refusal costs the source several calls, so only this many may be.
_MAX_UNCONFIRMED = 32
SERVER_ERRORS = rbnb.Unavailable, rbnb.StorageFull, rbnb.Denied, rbnb.Damaged
_PYTHON_TYPES: dict[str, type] = {"float64": float, "bool": bool, "text": str, "blob": bytes}
_DTYPES = {kind: dtype for dtype, kind in _PYTHON_TYPES.items()}

_CHANNEL_LIMIT_MESSAGE = re.compile(r"a (?:source|server) can have [0-9,]+ channels(?: in all)?")


def unfit_channel(name: str, value: Any) -> tuple[str, str | bytes]:
    """Return the channel that keeps this value if it is unfit, and the value as kept there."""
    if isinstance(value, bytes):
        return legal_name(f"{name}/unfit/bytes"), value
    return legal_name(f"{name}/unfit"), _text_of(value)


def _text_of(value: Any) -> str:
    return format_value(value).encode(errors="backslashreplace").decode()


class ReadingWriter:
    """Converts readings to their channels' types, flushes them, and handles what is refused.

    The server may refuse a frame long after it was flushed. Its values are then retried one by one,
    and any that is refused alone is kept as unfit.
    """

    def __init__(
        self,
        source: rbnb.Source,
        channels: Iterable[rbnb.ChannelInfo] | None,
        tally: Tally,
        stopped: Callable[[], bool],
        *,
        backfill: bool = False,
    ) -> None:
        """`channels` are the ring's existing channels, or None if they cannot be listed.

        `backfill` says that the source is one, and so stamps nothing itself.
        """
        self.source = source
        self.stored = 0  # readings of which a value reached its own channel
        self.written: set[str] = set()  # the channels that those values reached
        self.flushed = 0  # frames flushed
        self._infos = {each.name.partition("/")[2]: each for each in channels or ()}
        self.quota = ChannelQuota(None if channels is None else self._infos)
        self.dtypes = {name: each.dtype for name, each in self._infos.items() if each.dtype}
        self.texts: set[str] = set()  # channels known to hold text, whatever their first value is
        self._units = {name: each.unit for name, each in self._infos.items() if each.unit}
        self._ties = TieDetector({name: self.newest([name]) for name in self._infos})
        self._warns_of_ties = False
        self._backfill = backfill
        self._tally = tally
        self._stopped = stopped
        # For each channel, the Python type that needs no conversion.
        self._classes: dict[str, type | None] = {}
        self._last_stamp = MIN_TIME
        self._refused = 0  # refused frames that have been handled
        self._unconfirmed = 0  # readings since the first that is unconfirmed
        self.date_of = WallClock(source).date_of

    def expect_repeats(self, newest: Mapping[str, int], *, is_known: bool) -> None:
        """Prepare for readings that may have been stored before. Call this before the first.

        `newest` has the newest times of channels that could not be listed. Unless the ring's end
        `is_known`, its last readings cannot be told from ties, and the first tie is reported.
        """
        self._ties.add_channels(newest)
        self._warns_of_ties = not is_known

    def now(self) -> int:
        """Return the steady clock's time, to note an arrival by. The source makes it a date."""
        return steady_ns()

    def attribute(self, key: str) -> dict[str, Any]:
        """Return this attribute's value for each channel that had it when the ring was opened."""
        return {
            name: value for name, each in self._infos.items() if (value := each.attributes.get(key))
        }

    def newest(self, names: Iterable[str]) -> int:
        """Return the newest time that any of these channels had when the ring was opened."""
        times = (self._infos[name].newest for name in names if name in self._infos)
        return max((to_time(time) for time in times if time is not None), default=MIN_TIME)

    def end_of_run(self, names: Iterable[str], rate: Fraction) -> int:
        """Return `newest` for those of these channels that ended in a run at this rate."""
        infos = self._infos
        return self.newest(n for n in names if n in infos and infos[n].rate == float(rate))

    def store(
        self, fields: Fields, arrival: int, time: int | None = None, *, is_resent: bool = False
    ) -> None:
        """Store a reading at its own `time`, or else at its `arrival` by the steady clock.

        With `is_resent`, a reading that equals the last is a repeat of it, and no tie.
        """
        if self._unconfirmed >= _MAX_UNCONFIRMED:
            self._confirm()
        # Readings that arrive together get times of their own, so each stays a row in a table.
        arrival = self._last_stamp = max(arrival, self._last_stamp + 1)
        classes = self._classes
        plain = all(type(value) is classes.get(name) for name, value in fields.items())
        frame = fields if plain else self.fitted(fields, arrival, time, is_resent)
        if not frame:
            return
        try:
            self._put(frame, arrival, time, is_resent)
        except Unreadable:
            frame = {
                name: value
                for name, value in frame.items()
                if self._put_alone(name, value, arrival, time)
            }
        self.stored += bool(frame)
        if self._unconfirmed or not (plain or frame.keys() <= self.dtypes.keys()):
            self._unconfirmed += 1
        if not plain:
            self.note_written(frame)
        self.retry_refused()

    def retry_refused(self) -> None:
        """Retry the values of any frames that the server has refused since the last check."""
        if self.source.refused != self._refused:
            with suppress(*SERVER_ERRORS):
                self.sync()

    def finish(self) -> None:
        """Wait for all frames to be stored, so that refused values are retried before the close."""
        while not self._drain(or_spooled=False) and self.source.connected and not self._stopped():
            pass

    def confirm_channels(self, types: Mapping[str, SampleType]) -> None:
        """Find out which of these newly registered channels the server has refused."""
        before = self.quota.refusals
        self._confirm()
        if self.quota.refusals == before:
            return
        # A refusal does not name its channel, so each is registered again by itself.
        for name, (dtype, shape) in types.items():
            before = self.quota.refusals
            self.source.register(name, dtype=dtype, shape=shape)
            self._drain()
            if self.quota.refusals > before:
                self._forget(name)

    def sync(self, *, or_spooled: bool = True, seconds: float = POLL_SECONDS) -> None:
        """Wait up to `seconds` for all frames to be stored or spooled, and retry refused values."""
        while True:
            try:
                self.source.sync(seconds, or_spooled=or_spooled)
                self._unconfirmed = 0
                return
            except (rbnb.InvalidFrame, rbnb.Damaged) as error:
                if isinstance(error, rbnb.Damaged) and self._refused == self.source.refused:
                    raise  # the ring is damaged, and not the spool
                self._refused = self.source.refused
                self._retry_values(error)

    def fitted(
        self, fields: Fields, arrival: int, time: int | None = None, is_resent: bool = False
    ) -> dict[str, Any]:
        """Return a reading's values converted for their channels. Unfit ones are kept aside."""
        frame = {}
        for name, value in fields.items():
            try:
                if (fit := self.fit(name, value, time)) is not None:
                    self.quota.claim(name)
                    frame[name] = fit
            except Unreadable as error:
                self.keep_unfit(name, value, arrival, str(error), time, is_resent)
        return frame

    def fit(self, name: str, value: Any, time: int | None = None) -> Any:
        """Convert a value for its channel. Returns None for no sample, or raises `Unreadable`.

        A value that no rule covers is returned unchanged, for the source to accept or refuse.
        """
        dtype = self.dtypes.get(name) or ("text" if name in self.texts else None)
        if dtype == "text" and not isinstance(value, bytes):
            if isinstance(value, float):
                self._tally.report_once(
                    "as text", f"{name} is a channel of text, so its numbers are too"
                )
            return format_value(value)
        if isinstance(value, str) and dtype != "blob":
            if not value.strip():
                return None
            if dtype is None and value.lower() in ERROR_WORDS:
                raise Unreadable(f"{name} has no type yet, and {quoted(value)} does not show one")
            if dtype is not None and isinstance(value := to_value(value), str):
                raise Unreadable(f"{name} has dtype {dtype}, and got {quoted(value)}")
        if isinstance(value, Quantity):
            return self._in_unit(name, value, time)
        if isinstance(value, Decimal):
            if abs(value) <= EXACT_IN_FLOAT64 or value.as_tuple().exponent != 0:
                return float(value)
            if dtype is None and -(2**63) <= value < 2**64:
                return np.int64(int(value)) if value < 2**63 else np.uint64(int(value))
            return int(value)
        return value

    def note_written(self, frame: dict[str, Any]) -> None:
        """Remember the types of the channels that these values have been written to."""
        for name in frame.keys() - self.written:
            value = frame[name]
            dtype = self.dtypes.setdefault(name, _DTYPES.get(type(value)) or value.dtype.name)
            is_array = isinstance(value, np.ndarray)
            self._classes[name] = None if is_array else _PYTHON_TYPES.get(dtype)
            self.written.add(name)

    def keep_unfit(
        self,
        name: str,
        value: Any,
        arrival: int,
        why: str,
        time: int | None = None,
        is_resent: bool = False,
    ) -> None:
        """Store a value in an `unfit` channel at its own `time`, if it has one, and report `why`.

        A time in the future may be what was refused. It goes before the value in the text instead.
        """
        text = _text_of(value)
        if time is not None and time > self.date_of(arrival) + TOLERANCE:
            text, time = f"{format_time(time)} {text}", None
        own, kept = unfit_channel(name, value if isinstance(value, bytes) else text)
        places = [(own, kept), (SHARED_UNFIT, f"{name} {text}")]
        if self.quota.refusals and own not in self.quota:
            del places[0]  # it would be refused too
        for place, kept in places:
            try:
                self.quota.claim(place)
                self._put({place: kept}, arrival, time, is_resent)
            except Unreadable as error:
                also = f", and {error}" * (str(error) != why)
                continue
            if place not in self.dtypes:
                self.dtypes[place] = _DTYPES[type(kept)]
                self.source.register(place, attributes={"unfit": True})
            self._tally.count(UNFIT, f"{why}; the value is kept in {self.source.name}/{place}")
            return
        self._tally.count(LOST, f"a value of {name} is lost: {why}{also}")

    def flush(self, frame: Any, **timing: Any) -> None:
        """Flush a frame, waiting for room in the queue unless stopped.

        Raises `Unreadable` if the source refuses the frame.
        """
        while True:
            try:
                self.source.flush(frame, timeout=POLL_SECONDS, **timing)
                self.flushed += 1
                return
            except rbnb.Timeout:
                if self._stopped():
                    raise
            except rbnb.InvalidFrame as error:
                raise Unreadable(cause_of(error)) from None  # its hint is for Python

    def _in_unit(self, name: str, value: Quantity, time: int | None) -> float:
        """Return a quantity's number, or refuse it if its unit is not the channel's.

        The first unit that comes becomes the channel's, so volts never pass for millivolts.
        """
        if name not in self._units:
            self.quota.claim(name)
            try:
                self.source.register(name, unit=value.unit)
            except rbnb.InvalidFrame as error:
                raise Unreadable(str(error)) from None
        unit = self._units.setdefault(name, value.unit)
        if time is not None and name in self._infos:  # the channel may have had another unit then
            for version in self._infos[name].history:
                if version.until is not None and time < to_time(version.until):
                    unit = version.unit or unit
                    break
        if unit != value.unit:
            raise Unreadable(f"{name} is in {unit}, and got {quoted(format_value(value))}")
        return float(value)

    def _put(
        self, frame: dict[str, Any], arrival: int, time: int | None, is_resent: bool = False
    ) -> None:
        ties = self._ties
        if time is None:
            # No two stamps are equal, so no mode takes one for a repeat.
            stamp = as_datetime64(self.date_of(arrival)) if self._backfill else ArrivalTime(arrival)
            self.flush(frame, time=stamp, late=ties.mode)
            return
        is_newest = ties.choose_mode(frame, time, is_resent=is_resent)
        if self._warns_of_ties and ties.mode == "keep":
            self._warns_of_ties = False
            self._tally.report(
                f"lines share the time {format_time(time)}, and it is unknown where"
                f" {self.source.name} ends, since the server is away or the spool has a backlog;"
                " if this log was pushed before, the lines of its last time are stored twice"
            )
        self.flush(frame, time=as_datetime64(time), late=ties.mode)
        if is_newest:
            ties.note_newest(frame, time)

    def _confirm(self) -> None:
        """Wait for the server to accept or refuse the queued frames, if it is connected."""
        if self.source.connected:
            self._drain()
        self._unconfirmed = 0

    def _drain(self, *, or_spooled: bool = True) -> bool:
        """Sync for as long as the source makes progress. Returns false if it stalls.

        Each refusal ends the source's call, so reconnecting counts as progress too.
        """
        state, moved = None, monotonic()
        while monotonic() - moved < _STALL_SECONDS:
            with suppress(rbnb.Timeout):
                with suppress(rbnb.StorageFull, rbnb.Denied, rbnb.Damaged):  # closing will say so
                    self.sync(or_spooled=or_spooled, seconds=_SHORT_SYNC_SECONDS)
                return True
            if state != (state := (self.source.pending, self.source.connected)):
                moved = monotonic()
        return False

    def _retry_values(self, error: rbnb.Error) -> None:
        """Flush each value of the refused frames again, as a frame of its own.

        A value that was already alone in its frame is kept as unfit.
        """
        if lost := error.unacknowledged - len(error.frames):
            self._tally.count(LOST, f"{lost:,} readings are lost: {error}")
        why = cause_of(error)
        no_room = self.quota.note_refusal(why)
        arrival = self.now()
        for frame in error.frames:
            for full_name, series in frame.items():
                name = full_name.partition("/")[2]
                if len(frame) == 1 and no_room:
                    self._forget(name)
                for value, time in zip(series.values, map(to_time, series.times), strict=True):
                    value = value.item() if isinstance(value, np.float64 | np.bool_) else value
                    if len(frame) > 1:
                        self._put_alone(name, value, arrival, time)
                    elif name == SHARED_UNFIT:
                        self._tally.count(LOST, f"{quoted(format_value(value))} is lost: {why}")
                    else:
                        self.keep_unfit(name, value, arrival, why, time)

    def _put_alone(self, name: str, value: Any, arrival: int, time: int | None) -> bool:
        """Flush one value as a frame, or keep it as unfit. Returns whether the source took it."""
        try:
            self._put({name: value}, arrival, time)
        except Unreadable as error:
            if self.quota.note_refusal(str(error)):
                self._forget(name)
            self.keep_unfit(name, value, arrival, str(error), time)
            return False
        return True

    def _forget(self, name: str) -> None:
        """Forget a channel that the server had no room to create."""
        self.quota.deny(name)
        self.written.discard(name)
        self.dtypes.pop(name, None)
        self._classes.pop(name, None)


class ChannelQuota:
    """Tracks which channels a source has, and whether there is room for a new one.

    It counts channels against the limit for one source. The server also has a limit for all sources
    together, which shows only when a frame is refused.
    """

    def __init__(self, listed: Iterable[str] | None) -> None:
        """`listed` are the ring's existing channels, or None if they are not known."""
        self.refusals = 0  # refusals that were due to a limit on channels
        self._knows_ring = listed is not None
        self._names = {SHARED_UNFIT, *(listed or ())}
        self._denied: set[str] = set()
        # The message for when there is no room.
        self.limit = f"a source can have {MAX_CHANNELS:,} channels"

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def claim(self, name: str) -> None:
        """Count a channel as existing, or raise `Unreadable` if it is new and there is no room."""
        if name in self._names:
            return
        # Where the ring could not be listed, a name that is new here may have its channel there.
        is_refused = name in self._denied or (self.refusals and self._knows_ring)
        if is_refused or len(self._names) >= MAX_CHANNELS:
            raise Unreadable(self.limit)
        self._names.add(name)

    def note_refusal(self, why: str) -> bool:
        """Note the message of a refusal, and return whether a limit on channels caused it."""
        if found := _CHANNEL_LIMIT_MESSAGE.search(why):
            self.refusals += 1
            self.limit = found[0]
        return bool(found)

    def deny(self, name: str) -> None:
        """Remember that the server refused to create this channel."""
        if name != SHARED_UNFIT:
            # Bound the set; a forgotten name costs one more try.
            if len(self._denied) >= MAX_CHANNELS:
                self._denied.clear()
            self._denied.add(name)
            self._names.discard(name)
