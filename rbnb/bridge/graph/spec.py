"""What is to be run: modules, and the channels that join them. Checked, and with no I/O."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rbnb.bridge.graph.payload_types import BLOBS, PayloadType
from rbnb.model.channel import MAX_FRAME_BYTES, STRING_DTYPES
from rbnb.model.errors import InvalidArgument
from rbnb.model.limits import LimitsRequest, to_size
from rbnb.model.names import source_of, writable_channel
from rbnb.model.patterns import Selection
from rbnb.model.times import FOREVER, MIN_TIME, to_time, to_timeout
from rbnb.model.window import Window
from rbnb.system.processes import Program

RING_KEYS = ("cache", "archive", "max_bytes", "max_age")
RESTARTS = ("never", "on-failure", "always")
TIMINGS = ("auto", "order", "latest", "count", "clock")
BYTE_ORDERS: Mapping[str, Literal["<", ">"]] = {"little": "<", "big": ">"}


class ServerSpec(NamedTuple):
    """As `rbnb.Sink` and `rbnb.Source` take it."""

    server: Any
    token: str | None = None
    tls: Any = None


@dataclass(frozen=True, slots=True)
class Input:
    """Names or patterns. A plain program's has no pin and no subject."""

    channels: tuple[str, ...]
    monitor: bool = False
    pin: str = ""
    subject: int = 0

    def __post_init__(self) -> None:
        texts = tuple(Selection(self.channels).texts)
        for text in texts:
            if "/" not in text:
                raise InvalidArgument(f"{text!r} is no channel, since those are named source/name")
        object.__setattr__(self, "channels", texts)


@dataclass(frozen=True, slots=True)
class Output:
    """With no channel, the pin has a subject, and its packets are not wanted."""

    channel: str | None
    payload: PayloadType = BLOBS
    pin: str = ""
    subject: int = 0

    def __post_init__(self) -> None:
        if self.channel is not None:
            object.__setattr__(self, "channel", writable_channel(self.channel))


@dataclass(frozen=True, slots=True, kw_only=True)
class Module:
    """A program and its wiring. docs/reference/bridges.md says what the settings mean."""

    name: str
    program: Program | None  # None is our own stdin or stdout
    taskbus: bool = False
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    stderr: str | None = None
    server: ServerSpec | None = None  # None is the graph's
    ring: Mapping[str, Any] = field(default_factory=dict)
    spool: Path | None = None  # each ring that it writes has a folder in there
    spool_bytes: Any = "1GiB"
    allow_future: bool = False
    window: Window | None = None
    follow: bool = False
    max_lag: Any = 0.25
    # The bytes of a plain program.
    byte_order: str = "little"
    lines: bool = False
    frame_size: int | None = None
    # The times of its output.
    anchor: int | None = None
    timing: str = "auto"
    every: Fraction | None = None
    timed_by: str | None = None
    # Its life.
    nice: int = 0
    restart: str = "never"
    max_restarts: float = 10
    grace: Any = 2
    patience: Any = 30
    record: Path | None = None
    shares_stdin: bool = False
    # Commands reach the modules on the same bus that take them.
    bus: str = ""
    commands: bool = True

    def __post_init__(self) -> None:
        for name in ("max_lag", "grace", "patience"):
            object.__setattr__(self, name, to_timeout(getattr(self, name), name))
        if self.stderr is not None:
            object.__setattr__(self, "stderr", writable_channel(self.stderr))
        for name, choices in {
            "byte_order": BYTE_ORDERS,
            "restart": RESTARTS,
            "timing": TIMINGS,
        }.items():
            if (value := getattr(self, name)) not in choices:
                raise InvalidArgument(f"{name} {value!r} is not one of {', '.join(choices)}")
        if not -20 <= self.nice <= 19:
            raise InvalidArgument(f"nice {self.nice} is not from -20 to 19")
        if not self.max_restarts >= 0:
            raise InvalidArgument("max_restarts cannot be negative")
        to_size(self.spool_bytes, "spool_bytes")
        LimitsRequest.parse(*map(self.ring.get, RING_KEYS))
        self._check_wiring()
        self._check_timing()

    @property
    def written(self) -> list[str]:
        """Its channels, without those of later paths."""
        return [each for each in (*(out.channel for out in self.outputs), self.stderr) if each]

    def feeds(self, pattern: str) -> bool:
        """Whether an input names what this module writes. One of any source is never its own."""
        source, selection = source_of(pattern), Selection(pattern)
        return any(
            channel.startswith(f"{source}/")
            and (
                matches(selection, channel) or (self.taskbus and pattern.startswith(f"{channel}/"))
            )
            for channel in self.written
        )

    def _check_wiring(self) -> None:
        if twice := {each for each in self.written if self.written.count(each) > 1}:
            raise InvalidArgument(f"channel {min(twice)!r} is written by two outputs")
        for pattern in (channel for pin in self.inputs for channel in pin.channels):
            # Only a pipeline or a module can mean a cycle, and it names the source.
            if any(matches(Selection(pattern), each) for each in self.written) and not self.feeds(
                pattern
            ):
                raise InvalidArgument(
                    f"it would read its own output, since {pattern!r} matches that"
                )
        if self.window and not self.inputs:
            raise InvalidArgument("a window needs an input")
        if self.window and any(each.monitor for each in self.inputs):
            raise InvalidArgument("a monitor takes only fresh frames, so it cannot have a window")
        if self.program is None and (self.stderr or self.record or self.restart != "never"):
            raise InvalidArgument("stderr, record and restart need a command")
        for payload in (each.payload for each in self.outputs):
            if payload.dtype is None and (self.taskbus or not self.inputs):
                raise InvalidArgument("a shape, a rate or a byte order needs a dtype")
            if self.frame_size is not None:
                unit = 1 if payload.dtype in (None, *STRING_DTYPES) else payload.sample.itemsize
                if payload.dtype == "text" or not 0 < self.frame_size * unit <= MAX_FRAME_BYTES:
                    raise InvalidArgument("frame_size is for numbers and blobs, of up to 64 MiB")
            if self.anchor is not None and not payload.rate:
                raise InvalidArgument("a source's start needs a rate")

    def _check_timing(self) -> None:
        if self.every is not None and self.timing not in ("auto", "order"):
            raise InvalidArgument(f"every goes with timing order, not {self.timing}")
        if not self.inputs and (self.timing not in ("auto", "clock") or self.every):
            raise InvalidArgument("a module with no input can be timed only by the clock")
        if self.timing == "count" and any(each.payload.dtype != "text" for each in self.outputs):
            raise InvalidArgument("timing count reads lines of text, so it needs the dtype text")
        if self.timing == "count" and self.taskbus:
            raise InvalidArgument("timing count is for plain programs")
        if self.timed_by is not None and self.timed_by not in (each.pin for each in self.inputs):
            raise InvalidArgument(f"timed_by {self.timed_by!r} is not a connected input pin")


def parse_window(given: Mapping[str, Any]) -> Window | None:
    """Return the window that the options in `given` describe, or None for live input.

    Unlike in a request, a start with no end runs to the newest sample, and may be "oldest".
    """
    start, end, last, follow = map(given.get, ("start", "end", "last", "follow"))
    if start is None and end is None:
        return None if last is None else Window.parse(last=last)
    if last is not None:
        raise InvalidArgument("last cannot be combined with start or end")
    if follow and end is not None:
        raise InvalidArgument("follow cannot be combined with end")
    first = MIN_TIME if start in (None, "oldest") else to_time(start)
    if end is None:
        return Window("absolute", first, FOREVER)
    return Window("absolute", first, end=to_time(end))


def matches(selection: Selection, channel: str) -> bool:
    source, _, name = channel.partition("/")
    return selection.reaches(source) and bool(selection.ranks(source, [name]))


def producer_of(pattern: str, modules: Sequence[Module]) -> Module | None:
    return next((module for module in modules if module.feeds(pattern)), None)


def outline(modules: Sequence[Module]) -> Iterator[str]:
    for module in modules:
        notes = [f"on {module.server.server}"] if module.server else []
        notes += [f"nice {module.nice}"] * bool(module.nice)
        notes += [f"restart {module.restart}"] * (module.restart != "never")
        yield module.name + _remark(notes)
        argv = module.program.argv if module.program else ("",)
        yield f"  runs {shlex.join(argv)}" if argv[0] else "  is missing"
        for pin in module.inputs:
            for channel in pin.channels:
                outside = producer_of(channel, modules) is None
                notes = ["skips ahead"] * pin.monitor + ["from outside"] * outside
                yield f"  {_title(pin, 'stdin')} <- {channel}{_remark(notes)}"
        for out in module.outputs:
            yield f"  {_title(out, 'stdout')} -> {out.channel} ({out.payload})"
        if module.stderr:
            yield f"  stderr -> {module.stderr}"


def _title(pin: Input | Output, plain: str) -> str:
    return pin.pin or ("commands" if pin.subject else plain)


def _remark(notes: list[str]) -> str:
    return f" ({', '.join(notes)})" if notes else ""
