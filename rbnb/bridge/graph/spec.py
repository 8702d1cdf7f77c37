"""The description of a graph of modules, and the checks on it. Nothing here does I/O.

A graph is a plain list of `Module`s, and has no list of edges. One module feeds another if an
`Input` of the second names a channel that the first writes: see `Module.feeds` and `producer_of`.
An input that no module feeds is "from outside".

Each class checks its own fields when it is made. Checks that involve several modules are left to
the code that builds the graph.
"""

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
_CHOICES = {"byte_order": BYTE_ORDERS, "restart": RESTARTS, "timing": TIMINGS}


class ServerSpec(NamedTuple):
    """A server and how to connect to it, as keyword arguments of `rbnb.Sink` and `Source`."""

    server: Any
    token: str | None = None
    tls: Any = None


@dataclass(frozen=True, slots=True)
class Input:
    """Channels, by name or pattern, that a module reads on its stdin.

    With `monitor`, the input skips ahead when the program is slow. `pin` is the name of a Taskbus
    module's input, and `subject` the number that marks its packets. A plain program has neither.
    """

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
    """A channel that stores a module's stdout, or the packets of one Taskbus output pin.

    If `channel` is None, the pin still has a subject, but its packets are discarded.
    """

    channel: str | None
    payload: PayloadType = BLOBS
    pin: str = ""
    subject: int = 0

    def __post_init__(self) -> None:
        if self.channel is not None:
            object.__setattr__(self, "channel", writable_channel(self.channel))


@dataclass(frozen=True, slots=True, kw_only=True)
class Module:
    """One program, the channels that it reads and writes, and its settings.

    docs/reference/bridges.md says what the settings mean.
    """

    name: str
    program: Program | None  # None stands for the bridge's own stdin or stdout
    taskbus: bool = False  # whether the program speaks in Taskbus packets
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    stderr: str | None = None  # a channel for the program's stderr
    # Where its output is stored.
    server: ServerSpec | None = None  # None stands for the graph's server
    ring: Mapping[str, Any] = field(default_factory=dict)  # the rings' limits, by `RING_KEYS`
    spool: Path | None = None  # a folder, with a subfolder for each ring's spool
    spool_bytes: Any = "1GiB"
    allow_future: bool = False
    # What it is fed. With a window, inputs from outside come from the past, and then end.
    window: Window | None = None
    follow: bool = False  # go on live after the window, instead of ending
    max_lag: Any = 0.25  # how far a monitor input may fall behind
    # How a plain program's bytes are laid out.
    byte_order: str = "little"
    lines: bool = False  # numbers travel as lines of text, and not as raw bytes
    frame_size: int | None = None  # samples in each stored frame, or bytes in each blob
    # How its output gets its times.
    anchor: int | None = None  # the time of a source's first sample
    timing: str = "auto"  # the rule, which `timing.timestamper` explains
    every: Fraction | None = None  # how many inputs there are to each output
    timed_by: str | None = None  # the input pin that gives the times; by default the busiest
    # How its process is run and stopped.
    nice: int = 0
    restart: str = "never"
    max_restarts: float = 10
    grace: Any = 2  # seconds that the process gets at each step of being stopped
    patience: Any = 30  # seconds for which the process may leave a finite input unread
    record: Path | None = None  # a folder for recordings of its pipes
    shares_stdin: bool = False  # with no inputs, it inherits the bridge's stdin
    # A Taskbus command reaches only modules that have the same `bus` as its sender, and that have
    # `commands` set. Each sub-project is a bus of its own.
    bus: str = ""
    commands: bool = True

    def __post_init__(self) -> None:
        for name in ("max_lag", "grace", "patience"):
            object.__setattr__(self, name, to_timeout(getattr(self, name), name))
        if self.stderr is not None:
            object.__setattr__(self, "stderr", writable_channel(self.stderr))
        self._check_settings()
        self._check_wiring()
        self._check_output_types()
        self._check_timing()

    def _check_settings(self) -> None:
        """Check each setting on its own."""
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InvalidArgument(f"{name} {value!r} is not one of {', '.join(choices)}")
        if not -20 <= self.nice <= 19:
            raise InvalidArgument(f"nice {self.nice} is not from -20 to 19")
        if not self.max_restarts >= 0:
            raise InvalidArgument("max_restarts cannot be negative")
        to_size(self.spool_bytes, "spool_bytes")
        LimitsRequest.parse(*map(self.ring.get, RING_KEYS))

    @property
    def input_patterns(self) -> list[str]:
        """The names and patterns of all its inputs."""
        return [channel for pin in self.inputs for channel in pin.channels]

    @property
    def written(self) -> list[str]:
        """The channels that the module writes, including the one for its stderr.

        A Taskbus pin whose packets come on several paths stores all but the first path in channels
        named CHANNEL/PATH. Those appear only as the module runs, and are not listed here.
        """
        return [each for each in (*(out.channel for out in self.outputs), self.stderr) if each]

    @property
    def times_each_line(self) -> bool:
        """Whether lines may pass through it in any order of time, and each keeps its own time.

        That takes a plain program whose output, if any, is lines that are timed one by one.
        """
        payloads = (each.payload for each in self.outputs)
        by_lines = all(
            not each.rate and (each.dtype is None or each.is_lines(self.lines)) for each in payloads
        )
        return by_lines and not (self.taskbus or self.every or self.timing == "latest")

    def feeds(self, pattern: str) -> bool:
        """Return whether an input with this name or pattern reads this module's output.

        The pattern must spell out the source, so the answer for `*/out` is always False. The
        CHANNEL/PATH channels of a Taskbus pin count as output.
        """
        source, selection = source_of(pattern), Selection(pattern)
        return any(
            matches(selection, channel) or (self.taskbus and pattern.startswith(f"{channel}/"))
            for channel in self.written
            if source_of(channel) == source
        )

    def _check_wiring(self) -> None:
        """Check that the inputs, the outputs and the program fit together."""
        if twice := {each for each in self.written if self.written.count(each) > 1}:
            raise InvalidArgument(f"channel {min(twice)!r} is written by two outputs")
        for pattern in self.input_patterns:
            # A deliberate cycle spells out its source. A cycle through a wildcard is taken for a
            # mistake.
            reads_itself = any(matches(Selection(pattern), each) for each in self.written)
            if reads_itself and not self.feeds(pattern):
                raise InvalidArgument(
                    f"it would read its own output, since {pattern!r} matches that"
                )
        if self.window and not self.inputs:
            raise InvalidArgument("a window needs an input")
        if self.window and any(each.monitor for each in self.inputs):
            raise InvalidArgument("a monitor takes only fresh frames, so it cannot have a window")
        if self.program is None and (self.stderr or self.record or self.restart != "never"):
            raise InvalidArgument("stderr, record and restart need a command")

    def _check_output_types(self) -> None:
        """Check that each output's type is complete, and suits `frame_size` and `anchor`."""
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
        """Check that the module has the inputs and outputs that its timing rule needs."""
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
    """Return whether a selection includes the channel with this full name."""
    source, _, name = channel.partition("/")
    return selection.reaches(source) and bool(selection.ranks(source, [name]))


def producer_of(pattern: str, modules: Sequence[Module]) -> Module | None:
    """Return the first module that feeds an input, or None if the input is from outside."""
    return next((module for module in modules if module.feeds(pattern)), None)


def outline(modules: Sequence[Module]) -> Iterator[str]:
    """Yield the lines of text in which `rbnb run --check` shows a graph."""
    for module in modules:
        notes = [f"on {module.server.server}"] if module.server else []
        notes += [f"nice {module.nice}"] * bool(module.nice)
        notes += [f"restart {module.restart}"] * (module.restart != "never")
        yield module.name + _in_brackets(notes)
        argv = module.program.argv if module.program else ("",)
        yield f"  runs {shlex.join(argv)}" if argv[0] else "  is missing"
        for pin in module.inputs:
            for channel in pin.channels:
                outside = producer_of(channel, modules) is None
                notes = ["skips ahead"] * pin.monitor + ["from outside"] * outside
                yield f"  {_pin_label(pin, 'stdin')} <- {channel}{_in_brackets(notes)}"
        for out in module.outputs:
            yield f"  {_pin_label(out, 'stdout')} -> {out.channel} ({out.payload})"
        if module.stderr:
            yield f"  stderr -> {module.stderr}"


def _pin_label(pin: Input | Output, plain: str) -> str:
    return pin.pin or ("commands" if pin.subject else plain)


def _in_brackets(notes: list[str]) -> str:
    return f" ({', '.join(notes)})" if notes else ""
