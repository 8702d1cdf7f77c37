"""Readings as frames of one source. No value or time stops the flow, and none is dropped.

What a channel cannot take is kept as text in `CHANNEL/unfit`, stamped on arrival.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

import rbnb
from rbnb.devices.dates import Dates
from rbnb.devices.readings.fields import (
    EXCUSES,
    Fields,
    Quantity,
    Unreadable,
    legal_name,
    spelled,
    to_value,
)
from rbnb.devices.readings.tally import Tally, quoted
from rbnb.model.channel import MAX_CHANNELS
from rbnb.model.clocks import Arrival
from rbnb.model.samples import EXACT_IN_FLOAT64
from rbnb.model.times import MIN_TIME, as_datetime64, format_time, to_time
from rbnb.system.clocks import steady_ns

LOOK_SECONDS = 0.2
UNFIT = "unfit values"
LOST = "values lost"

_AWAY = rbnb.Unavailable, rbnb.StorageFull, rbnb.Denied, rbnb.Damaged
_AS_IT_IS: dict[str, type] = {"float64": float, "bool": bool, "text": str, "blob": bytes}
_DTYPES = {kind: dtype for dtype, kind in _AS_IT_IS.items()}


class Intake:
    def __init__(
        self,
        source: rbnb.Source,
        channels: Iterable[rbnb.ChannelInfo],
        tally: Tally,
        stopped: Callable[[], bool],
    ) -> None:
        """`channels` are the ring's, as far as the token may list them."""
        self.source = source
        self.stored = 0  # readings of which a value reached its own channel
        self.written: set[str] = set()  # those channels
        self._infos = {each.name.partition("/")[2]: each for each in channels}
        self.dtypes = {name: each.dtype for name, each in self._infos.items() if each.dtype}
        self.texts: set[str] = set()  # known to be of text, whatever their first value is
        self._units = {name: each.unit for name, each in self._infos.items() if each.unit}
        self._tally = tally
        self._stopped = stopped
        self._classes: dict[str, type | None] = {}  # of the values that need no fitting
        self._last_stamp = MIN_TIME
        self._refused = 0  # frames that were taken back from the source
        self.date_of = Dates(source).of

    def now(self) -> int:
        """By the steady clock, as all arrivals are. The source turns those into stamps."""
        return steady_ns()

    def newest(self, names: Iterable[str]) -> int:
        """The last time that the ring had for any of these channels, when it was opened."""
        times = (self._infos[name].newest for name in names if name in self._infos)
        return max((to_time(time) for time in times if time is not None), default=MIN_TIME)

    def store(self, fields: Fields, arrival: int, time: int | None = None) -> None:
        # Readings that arrive together get times of their own, so each stays a row in a table.
        arrival = self._last_stamp = max(arrival, self._last_stamp + 1)
        classes = self._classes
        plain = all(type(value) is classes.get(name) for name, value in fields.items())
        frame = fields if plain else self.fitted(fields, arrival)
        if not frame:
            return
        try:
            self._put(frame, arrival, time)
        except Unreadable:
            frame = {
                name: value
                for name, value in frame.items()
                if self._put_alone(name, value, arrival, time)
            }
        self.stored += bool(frame)
        if not plain:
            self.learn(frame)
        if self.source.refused != self._refused:
            with suppress(*_AWAY):
                self.sync()

    def finish(self) -> None:
        """Before the source is closed, and could no longer take what the server refuses."""
        while self.source.connected and not self._stopped():
            with suppress(rbnb.Timeout):
                with suppress(rbnb.StorageFull, rbnb.Denied, rbnb.Damaged):  # closing will say so
                    self.sync(or_spooled=False)
                return

    def sync(self, *, or_spooled: bool = True) -> None:
        """Wait briefly for the frames so far to be safe, and keep what the server has refused."""
        while True:
            try:
                return self.source.sync(LOOK_SECONDS, or_spooled=or_spooled)
            except (rbnb.InvalidFrame, rbnb.Damaged) as error:
                if isinstance(error, rbnb.Damaged) and self._refused == self.source.refused:
                    raise  # of the ring, and not of the spool
                self._refused = self.source.refused
                self._take_back(error)

    def fitted(self, fields: Fields, arrival: int) -> dict[str, Any]:
        """The values as their channels take them, less those that are unfit."""
        frame = {}
        room = MAX_CHANNELS - 1 - len(self.dtypes)  # the last is for `unfit`
        for name, value in fields.items():
            try:
                if name not in self.dtypes and (room := room - 1) < 0:
                    raise Unreadable(f"a source can have {MAX_CHANNELS:,} channels")
                if (fit := self.fit(name, value)) is not None:
                    frame[name] = fit
            except Unreadable as error:
                self.keep_unfit(name, value, arrival, str(error))
        return frame

    def fit(self, name: str, value: Any) -> Any:
        """None is no sample. What fits no rule is left for the source to judge."""
        dtype = self.dtypes.get(name) or ("text" if name in self.texts else None)
        if dtype == "text" and not isinstance(value, bytes):
            if isinstance(value, float):
                self._tally.remark(
                    "as text", f"{name} is a channel of text, so its numbers are too"
                )
            return spelled(value)
        if isinstance(value, str) and dtype != "blob":
            if not value.strip():
                return None
            if dtype is None and value.lower() in EXCUSES:
                raise Unreadable(f"{name} has no type yet, and {quoted(value)} does not show one")
            if dtype is not None and isinstance(value := to_value(value), str):
                raise Unreadable(f"{name} has dtype {dtype}, and got {quoted(value)}")
        if isinstance(value, Quantity):
            return self._in_unit(name, value)
        if isinstance(value, Decimal):
            if abs(value) <= EXACT_IN_FLOAT64 or value.as_tuple().exponent != 0:
                return float(value)
            if dtype is None and -(2**63) <= value < 2**64:
                return np.int64(int(value)) if value < 2**63 else np.uint64(int(value))
            return int(value)
        return value

    def learn(self, frame: dict[str, Any]) -> None:
        """The source has taken these values."""
        for name in frame.keys() - self.written:
            value = frame[name]
            dtype = self.dtypes.setdefault(name, _DTYPES.get(type(value)) or value.dtype.name)
            self._classes[name] = None if isinstance(value, np.ndarray) else _AS_IT_IS.get(dtype)
            self.written.add(name)

    def keep_unfit(self, name: str, value: Any, arrival: int, why: str, label: str = "") -> None:
        binary = isinstance(value, bytes)
        place = legal_name(f"{name}/unfit" + "/bytes" * binary)
        if place not in self.dtypes and len(self.dtypes) >= MAX_CHANNELS - 1:
            place, label, binary = "unfit", f"{name} {label}", False
        if not binary:
            value = (label + spelled(value)).encode(errors="backslashreplace").decode()
        try:
            self._put({place: value}, arrival, None)
        except Unreadable as error:
            also = f", and {error}" * (str(error) != why)
            self._tally.count(LOST, f"a value of {name} is lost: {why}{also}")
            return
        if place not in self.dtypes:
            self.dtypes[place] = "blob" if binary else "text"
            self.source.register(place, attributes={"unfit": True})
        self._tally.count(UNFIT, f"{why}; the value is kept in {self.source.name}/{place}")

    def flush(self, frame: Any, **timing: Any) -> None:
        """Waits for room until told to stop. Raises `Unreadable` if this frame is refused."""
        while True:
            try:
                return self.source.flush(frame, timeout=LOOK_SECONDS, **timing)
            except rbnb.Timeout:
                if self._stopped():
                    raise
            except rbnb.InvalidFrame as error:
                raise Unreadable(str(error).partition("; ")[0]) from None

    def _in_unit(self, name: str, value: Quantity) -> float:
        """A channel keeps its first unit, so that volts never pass for millivolts."""
        if name not in self._units:
            self.source.register(name, unit=value.unit)
        if (unit := self._units.setdefault(name, value.unit)) != value.unit:
            raise Unreadable(f"{name} is in {unit}, and got {quoted(spelled(value))}")
        return float(value)

    def _put(self, frame: dict[str, Any], arrival: int, time: int | None) -> None:
        self.flush(frame, time=Arrival(arrival) if time is None else as_datetime64(time))

    def _take_back(self, error: rbnb.Error) -> None:
        """These were flushed while the server was away. Each value is tried again by itself."""
        if lost := error.unacknowledged - len(error.frames):
            self._tally.count(LOST, f"{lost:,} readings are lost: {error}")
        for frame in error.frames:
            for name, series in frame.items():
                for value, time in zip(series.values, series.times, strict=True):
                    value = value.item() if isinstance(value, np.float64 | np.bool_) else value
                    self._put_alone(name.partition("/")[2], value, self.now(), to_time(time))

    def _put_alone(self, name: str, value: Any, arrival: int, time: int | None) -> bool:
        try:
            self._put({name: value}, arrival, time)
        except Unreadable as error:
            label = "" if time is None else f"{format_time(time)} "
            self.keep_unfit(name, value, arrival, str(error), label)
            return False
        return True
