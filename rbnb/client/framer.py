"""Turns what is flushed into frames: it checks types, stamps times and continues runs.

A frame is checked whole before any state changes, so one that is refused changes nothing.
"""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from operator import call
from time import time_ns
from typing import Any

import numpy as np

from rbnb.client.arguments import to_puts
from rbnb.client.channel_map import Put
from rbnb.client.rows import BLOCK_OVERHEAD, Form, Packer, Queued, no_packer
from rbnb.client.server_clock import ServerClock, settled, settled_run
from rbnb.client.tracking import Drift, track
from rbnb.model.block import Block, Track
from rbnb.model.channel import (
    MAX_FRAME_BYTES,
    MAX_RUNS,
    NUMBER_DTYPES,
    Channel,
    check_channel_count,
    check_frame_size,
)
from rbnb.model.column import Column, Numbers, stack_columns
from rbnb.model.errors import DataWarning, InvalidArgument, InvalidFrame
from rbnb.model.layout import Layout
from rbnb.model.names import channel_name
from rbnb.model.samples import to_column
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import MAX_AHEAD, MAX_TIME, MIN_TIME, SECOND, format_time, to_time, to_times
from rbnb.model.timing import Run, Timing, anchor_of, going_back, time_in, to_rate, too_far_ahead

# By the id of what a frame's channels take their times from: a key, and those times.
_Timings = dict[int, tuple[Hashable, Timing]]

_MAX_FORMS = 1024
# A frame of samples alone may use the whole limit. Times and lengths beyond this count too.
_FREE_BYTES = 1 << 20


@dataclass(slots=True)
class _State:
    channel: Channel
    last: int = MIN_TIME
    run: Run | None = None  # the last samples, if `rate=` may continue them
    drift: Drift | None = None  # of that run, if it tracks the clock


_UNKNOWN = _State(Channel())
# A bool array may hold other bytes than 0 and 1.
_AS_STORED = {name: dtype for name, dtype in NUMBER_DTYPES.items() if name != "bool"}


def _warn_the_caller(text: str) -> None:
    warnings.warn(text, DataWarning, stacklevel=6)


class Framer:
    """Not thread-safe: a source calls it under its lock."""

    def __init__(
        self,
        source: str,
        warn: Callable[[str], object] = _warn_the_caller,
        *,
        server_clock: ServerClock | None = None,
        track_clock: bool = False,
    ) -> None:
        self._source = source
        self._warn = warn
        self._server_clock = server_clock
        self.now: Callable[[], int] = server_clock.now if server_clock else time_ns
        self._tracks_clock = track_clock
        self.held_up = MIN_TIME  # when a flush last had to wait for room
        self._states: dict[str, _State] = {}
        self._forms: dict[Hashable, Form] = {}
        # While frames keep one form, their time is kept once there, and not for each channel.
        self._form: Form | None = None
        self.again: Packer = no_packer  # of that form
        self._warned = False
        self._leapt = MIN_TIME
        self._server_ahead: int | None = None  # unknown until the first connection
        # Metadata that the server has yet to be told, and all that it was ever told.
        self.unsent: dict[str, Channel] = {}
        self.registered: dict[str, Channel] = {}
        # The latest time that was given while the server's clock was unknown.
        self._unjudged = MIN_TIME

    @property
    def vouches(self) -> bool:
        """No queued time is too far ahead, unless it is from this machine's clock or allowed."""
        return not self._is_too_far_ahead(self._unjudged)

    @property
    def shift(self) -> int | None:
        """What turns a stamp from before the first connection into the server's time."""
        return self._server_clock.shift if self._server_clock else 0

    def hear(self, server_time: int) -> None:
        if self._server_clock:
            self._server_clock.hear(server_time)
        self._server_ahead = server_time - self.now()

    def adopt(
        self, channels: Mapping[str, Channel], last_times: Mapping[str, int], server_time: int
    ) -> dict[str, Channel]:
        """Learn what the ring holds. Returns the channels whose types were guessed otherwise."""
        self._leave_form()
        self._forms.clear()
        was_provisional = self.shift is None
        self.hear(server_time)
        if was_provisional and (shift := self.shift):
            for state in self._states.values():
                if state.last > MIN_TIME:
                    state.last = settled(state.last, shift)
                state.run, state.drift = state.run and settled_run(state.run, shift), None
        contradicted = {}
        for name, channel in channels.items():
            state = self._states.setdefault(name, _State(channel))
            try:
                state.channel = channel.updated(name, state.channel)
            except InvalidFrame:
                state.channel = contradicted[name] = channel
            if last_times.get(name, MIN_TIME) > state.last:
                state.last, state.run = last_times[name], None
        return contradicted

    def recover(self, refused: Iterable[str]) -> None:
        """The queue is gone, with these changes to channels. Forget what made the server refuse."""
        self._leave_form()
        for name in refused:
            self.registered.pop(name, None)
        for state in self._states.values():
            if self._is_too_far_ahead(state.last):
                state.last, state.run = MIN_TIME, None
        self.unsent, self._unjudged = dict(self.registered), MIN_TIME

    def channel(self, name: str) -> Channel:
        return self._states.get(name, _UNKNOWN).channel

    def register(self, name: str, change: Channel) -> None:
        state = self._states.get(name) or _State(Channel())
        channel = state.channel.updated(name, change)
        check_channel_count(len(self._states) + (name not in self._states))
        state.channel, self._states[name] = channel, state
        self._announce(name, change)

    def row(self, data: dict[Any, Any], time: Any, now: int, allow_future: bool) -> Queued | None:
        """The short path: one sample of each channel, in a form that has been seen before."""
        form, stamp = self._form, now if time is None else to_time(time)
        allowed = allow_future or stamp <= now + (self._server_ahead or 0) + MAX_AHEAD
        if form and allowed and (queued := self.again(data, stamp)):
            if time is not None and self._server_ahead is None:
                self._check_ahead(form.names[0], stamp, allow_future)
            return queued
        keys, values = [*data], [*data.values()]
        types = [*map(type, values)]
        if form is not None and form.keys == keys and form.types == types:
            last = form.last
        elif form := self._forms.get((*keys, *types)):
            last = self._last_time(form)
        if form is None or stamp < last:
            return self._long_row(data, time, now, allow_future)
        size, strings = form.size, None
        if form.converters:
            values = [*map(call, form.converters, values)]
        if form.strings:
            strings = [values[place] for place in form.strings]
            values = [values[place] for place in form.numbers]
            size += (extra := sum(map(len, strings)))
            check_frame_size(form.sample_bytes + extra)
        if time is not None:
            self._check_ahead(form.names[0], stamp, allow_future)
        self._form, self.again, form.last = form, form.packer, stamp
        return size, form, form.pack(stamp, *values), strings

    def continued(self, data: dict[Any, Any], rate: Any) -> Queued | None:
        """The short path for arrays that need no converting, and go on with one run. Else None."""
        if self._tracks_clock:
            return None
        self._leave_form()
        states = [self._states.get(name) or _UNKNOWN for name in data]
        run, arrays = states[0].run if states else None, data.values()
        if run is None or type(rate) not in (int, float) or _known_rate(rate) != run.rate:
            return None
        columns: list[Column] = []
        for name, array, state in zip(data, arrays, states, strict=True):
            kind = state.channel.type
            if not (
                type(array) is np.ndarray
                and array.ndim
                and array.nbytes <= MAX_FRAME_BYTES // len(states)
                and (state.run is run or state.run == run)
                and state.channel.has_type(kind)
                and array.dtype == _AS_STORED.get(kind.dtype, "V0")
                and array.shape == (len(columns[0]) if columns else len(array) or -1, *kind.shape)
            ):
                return None
            columns.append(Numbers((name,), kind, array[np.newaxis].copy()))
        run = Run(anchor_of(run), run.rate, run.first + run.count, len(columns[0]))
        if (last := time_in(run, run.count - 1)) > MAX_TIME:
            return None
        for state in states:
            state.last, state.run = last, run
        stacked = stack_columns(columns) if len(columns) > 1 else tuple(columns)
        block = Block(0, 1, [Track(Layout.even(1, run.count), Timing([run]), stacked)])
        return block.nbytes + BLOCK_OVERHEAD, None, b"", block

    def frame(self, puts: list[Put], now: int, allow_future: bool) -> Queued | None:
        """Any frame. None if it has no sample, as when a driver had nothing to read."""
        self._leave_form()
        states: dict[str, _State] = {}
        tracks: dict[Hashable, tuple[Timing, list[Column]]] = {}
        timings: _Timings = {}
        changes: dict[str, Channel] = {}
        for put in puts:
            name = channel_name(put.name)
            if name in states:
                raise InvalidFrame(f"channel {name!r} is given twice in one frame")
            state = self._states.get(name) or _State(Channel())
            channel, value = state.channel, put.value
            if isinstance(value, Series):
                channel, value = channel.updated(name, _metadata(value)), value.values
                if channel != state.channel:
                    changes[name] = _metadata(put.value)
            column = to_column(name, value, channel, many=put.many or value is not put.value)
            if column is None:
                run = _run_after_nothing(name, put, state)
                if run is not None and put.time is not None:
                    self._check_ahead(name, anchor_of(run), allow_future)
                drift = state.drift if run is state.run else None
                states[name] = _State(channel, state.last, run, drift)
                continue
            if not channel.has_type(column.type):
                channel = channel.updated(name, Channel(*column.type))
            key, timing = self._timing(name, put, len(column), state, now, timings)
            run, drift = key if isinstance(key, Run) else None, None
            if run and self._tracks_clock:
                runs, drift = self._tracked(name, run, state, now)
                key, timing, run = tuple(runs), Timing(runs), runs[-1]
            if timing.first < state.last:
                raise going_back(name, timing.first, state.last)
            if key not in tracks:
                timing.check(name)
                tracks[key] = timing, []
            if put.time is not None or put.times is not None or value is not put.value:
                self._check_ahead(name, timing.last, allow_future)
            tracks[key][1].append(column)
            states[name] = _State(channel, timing.last, run, drift)

        block = Block(
            0,
            1,
            [
                Track(Layout.even(1, timing.count), timing, stack_columns(columns))
                for timing, columns in tracks.values()
            ],
        )
        size = block.nbytes
        if size > MAX_RUNS and sum(len(each.timing.segments) for each in block.tracks) > MAX_RUNS:
            raise InvalidFrame(f"a frame can have {MAX_RUNS:,} runs; flush it in parts")
        if size > MAX_FRAME_BYTES:
            check_frame_size(
                size if size > block.sample_bytes + _FREE_BYTES else block.sample_bytes
            )
        check_channel_count(len(self._states) + sum(name not in self._states for name in states))
        self._states.update(states)
        for name, change in changes.items():
            self._announce(name, change)
        return (size + BLOCK_OVERHEAD * len(tracks), None, b"", block) if tracks else None

    def _long_row(
        self, data: dict[Any, Any], time: Any, now: int, allow_future: bool
    ) -> Queued | None:
        """A row by way of `frame`, which also teaches the short path its form."""
        queued = self.frame(to_puts(data, Put("", None, time), None, 0), now, allow_future)
        types = [*map(type, data.values())]
        brings_times = any(kind is Series or hasattr(kind, "iloc") for kind in types)
        if queued is not None and not brings_times and (*data, *types) not in self._forms:
            if len(self._forms) >= _MAX_FORMS:
                self._forms.clear()
            channels = {name: self._states[name].channel for name in map(channel_name, data)}
            self._forms[*data, *types] = Form([*data], types, channels)
        return queued

    def _timing(
        self, name: str, put: Put, count: int, state: _State, now: int, known: _Timings
    ) -> tuple[Hashable, Timing]:
        """The samples' times, and a key that is equal for channels that can share them."""
        if put.gap and put.rate is None:
            raise InvalidFrame(f"channel {name!r}: gap=True goes with rate=")
        if isinstance(put.value, Series):
            timing = timing_of(put.value)
            if put.timed or timing.count != count:
                raise InvalidFrame(
                    f"channel {name!r}: a Series brings its own times, one for each of its values;"
                    " to give others, flush its .values"
                )
            if id(timing) not in known:
                known[id(timing)] = _keyed(timing)
            return known[id(timing)]
        try:
            if put.times is not None:
                if put.time is not None or put.rate is not None:
                    raise InvalidArgument("times= cannot be combined with time= or rate=")
                if id(put.times) not in known:
                    known[id(put.times)] = _keyed(Timing([to_times(put.times)]))
                key, timing = known[id(put.times)]
                if timing.count != count:
                    raise InvalidArgument(f"{count} samples, but {timing.count} times")
                return key, timing
            if put.rate is not None:
                run = self._run(name, put, count, state, now)
                return run, Timing([run])
            stamp = now if put.time is None else to_time(put.time)
        except InvalidArgument as error:
            raise InvalidFrame(f"channel {name!r}: {error}") from None
        if put.time is None and stamp < state.last:
            if self.now() < state.last:  # or else another thread merely got in first
                self._warn_of_holding(name, state.last)
            stamp = state.last
        return stamp, Timing([np.array([stamp], np.int64)])

    def _run(self, name: str, put: Put, count: int, state: _State, now: int) -> Run:
        rate, last = to_rate(put.rate), state.run
        if put.time is not None:
            return Run(to_time(put.time), rate, 0, count)
        if last is not None and not put.gap and last.rate == rate:
            return Run(anchor_of(last), rate, last.first + last.count, count)
        anchor = now - time_in(Run(0, rate, 0, count), count - 1)
        if anchor < state.last:
            self._warn_of_holding(name, state.last)
            anchor = state.last + int(SECOND / rate)
        return Run(anchor, rate, 0, count)

    def _tracked(self, name: str, run: Run, state: _State, now: int) -> tuple[list[Run], Drift]:
        if state.drift is None or not run.first:
            return [run], Drift(now)
        runs, drift, leap = track(run, state.drift, now, self.held_up)
        if leap:
            self._warn_of_leap(name, leap, now)
        return runs, drift

    def _warn_of_leap(self, name: str, leap: int, now: int) -> None:
        apart = f"'{self._source}/{name}' is {abs(leap) / SECOND:,.1f} s"
        if leap > 0 and abs(now - self._leapt) > SECOND:  # once for all channels
            self._leapt = now
            self._warn(
                f"{apart} behind the clock, which was set or else samples were missed;"
                " its times jump to the clock, and leave a gap"
            )
        elif leap < 0 and not self._warned:
            self._warned = True
            self._warn(f"{apart} ahead of the clock; its times draw near again in small steps")

    def _warn_of_holding(self, name: str, last: int) -> None:
        if not self._warned:
            self._warned = True
            self._warn(
                f"by the clock, new samples of '{self._source}/{name}' would come before its last"
                f" one, at {format_time(last)}; their times are held there until it catches up"
            )

    def _check_ahead(self, name: str, time: int, allow_future: bool) -> None:
        if not allow_future:
            if self._server_ahead is None:
                self._unjudged = max(self._unjudged, time)
            elif self._is_too_far_ahead(time):
                raise too_far_ahead(name, time)

    def _is_too_far_ahead(self, time: int) -> bool:
        return time > self.now() + (self._server_ahead or 0) + MAX_AHEAD

    def _announce(self, name: str, change: Channel) -> None:
        for told in (self.unsent, self.registered):
            told[name] = told.get(name, Channel()).updated(name, change)

    def _last_time(self, form: Form) -> int:
        self._leave_form()
        return max([self._states[name].last for name in form.names])

    def _leave_form(self) -> None:
        if self._form is not None:
            for name in self._form.names:
                state = self._states[name]
                state.last, state.run = self._form.last, None
            self._form, self.again = None, no_packer


@lru_cache(maxsize=64)
def _known_rate(rate: float) -> Fraction | None:
    try:
        return to_rate(rate)
    except InvalidArgument:
        return None


def _keyed(timing: Timing) -> tuple[Hashable, Timing]:
    key = tuple(each if isinstance(each, Run) else each.tobytes() for each in timing.segments)
    return key, timing


def _run_after_nothing(name: str, put: Put, state: _State) -> Run | None:
    """A put with no samples still says where the next ones belong."""
    if put.times is not None and (count := len(to_times(put.times))):
        raise InvalidFrame(f"channel {name!r} has no samples, but {count} times")
    if put.rate is not None and put.time is not None:
        if (anchor := to_time(put.time)) < state.last:
            raise going_back(name, anchor, state.last)
        return Run(anchor, to_rate(put.rate), 0, 0)
    return None if put.gap else state.run


def _metadata(series: Series) -> Channel:
    """With samples, its type is left out: they may be converted like any others."""
    channel = channel_of(series)
    kind = (channel.dtype, channel.shape) if len(series) == 0 else (None, None)
    return Channel(*kind, channel.unit, channel.description, channel.mime, channel.attributes)
