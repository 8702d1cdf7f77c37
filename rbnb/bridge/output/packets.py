"""A Taskbus module's stdout as frames, one for each packet, and as commands."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from rbnb.bridge.graph.payload_types import PayloadType
from rbnb.bridge.graph.spec import Module, Output
from rbnb.bridge.output.ring_writer import PATH_ATTRIBUTE, ChannelWriter, ModuleWriter
from rbnb.bridge.report import Report
from rbnb.bridge.taskbus import packets
from rbnb.bridge.timing.timestamper import InputHistory, Timestamper

MAX_PATHS = 1000


class Unanswered(Enum):
    """Whether a process has yet to answer some of its input."""

    NONE = auto()
    LIKELY = auto()
    SURE = auto()


class _Stream(NamedTuple):
    """The packets of one subject on one path."""

    outlet: ChannelWriter
    payload: PayloadType
    clock: Timestamper


class PacketOutput:
    def __init__(
        self,
        module: Module,
        writer: ModuleWriter,
        account: InputHistory,
        report: Report,
        on_command: Callable[[str], object],
        record: Callable[[bytes], object] | None,
    ) -> None:
        self._module = module
        self._writer = writer
        self._account = account
        self._report = report
        self._on_command = on_command
        self._record = record
        # Pins that share a subject cannot be told apart, so the first stands for them.
        self._outputs = {each.subject: each for each in reversed(module.outputs)}
        self._streams: dict[tuple[int, int], _Stream] = {}
        self._unpacker = packets.PacketParser(lambda text: report.fault("bad packets", text))

    def take(self, data: bytes) -> bool:
        """Returns whether it held more than commands."""
        streams, clocks, busy = self._streams, set[Timestamper](), False
        for subject, path, payload in self._unpacker.feed(data):
            if self._record:
                self._record(packets.pack(subject, path, payload))
            if subject == packets.CONTROL:
                self._command(packets.command_text(payload))
                continue
            busy = True
            if not (stream := streams.get((subject, path)) or self._open(subject, path)):
                continue
            outlet, kind, clock = stream
            if clock not in clocks:
                clocks.add(clock)
                clock.renew()
            if kind.dtype == "blob":
                outlet.put(payload, clock.next())
            elif kind.dtype == "text":
                outlet.put(payload.rstrip(b"\0").decode(errors="backslashreplace"), clock.next())
            else:
                self._put_numbers(stream, payload)
        for clock in clocks:
            clock.judge()
        return busy

    @property
    def debt(self) -> Unanswered:
        """A pin may be meant to answer seldom, so it is sure only if no pin has answered all."""
        module, clocks = self._module, [each.clock for each in self._streams.copy().values()]
        if not clocks:
            answers = module.timing in ("auto", "order") and any(p.channel for p in module.outputs)
            return Unanswered.SURE if answers and self._account.ledgers else Unanswered.NONE
        if all(clock.is_behind and not clock.counts_packets for clock in clocks):
            return Unanswered.SURE
        return Unanswered.LIKELY if any(clock.is_behind for clock in clocks) else Unanswered.NONE

    def pause(self) -> None:
        """Packets are stored as they come, so none waits for this."""

    def idle(self) -> None:
        for stream in self._streams.values():
            stream.clock.settle()

    def end(self, *, cut_short: bool) -> None:
        self._unpacker.end()
        if not cut_short:
            for stream in self._streams.values():
                stream.clock.end()

    def _command(self, text: str) -> None:
        if (output := self._outputs.get(packets.CONTROL)) and output.channel:
            self._writer.outlet(output.channel).put(text)
        self._on_command(text)

    def _open(self, subject: int, path: int) -> _Stream | None:
        output = self._outputs.get(subject)
        if output is None:
            pins = (each for each in self._module.outputs if each.pin)
            known = ", ".join(f"{each.subject} ({each.pin})" for each in pins) or "none"
            self._report.fault(
                "packets of unknown subjects",
                f"a packet has the unknown subject {subject}, and is dropped; its own are {known}",
            )
            return None
        if not (output.channel and (outlet := self._outlet(output, output.channel, path))):
            return None
        outlet.gap = outlet.last_frame >= 0
        clock = Timestamper(
            self._module, self._account, self._report, outlet.channel, path, "order"
        )
        stream = self._streams[subject, path] = _Stream(outlet, output.payload, clock)
        return stream

    def _outlet(self, output: Output, channel: str, path: int) -> ChannelWriter | None:
        paths = self._writer.paths.setdefault(channel, {})
        if path not in paths:
            if len(paths) == MAX_PATHS:
                self._report.fault(
                    "packets on too many paths",
                    f"pin {output.pin} has over {MAX_PATHS:,} paths, so path {path} is lost",
                )
                return None
            first = self._writer.first_path(channel)
            if paths and not self._writer.can_read(channel):
                self._report.warn(
                    "paths",
                    f"its token cannot read {channel}, which may have held another of its paths"
                    " in an earlier run",
                )
            is_first = not paths if first is None else path == first
            paths[path] = self._writer.outlet(channel if is_first else f"{channel}/{path}")
            paths[path].describe(output.payload, **{PATH_ATTRIBUTE: path})
        return paths[path]

    def _put_numbers(self, stream: _Stream, payload: bytes) -> None:
        outlet, kind, clock = stream
        count, rest = divmod(len(payload), (sample := kind.sample).itemsize)
        if kind.rate and count and not rest:
            for _, rate, start in clock.place(count, kind.rate, whole=True):
                outlet.put_run(np.frombuffer(payload, sample), rate, start)
            return
        time = None if kind.rate else clock.next()
        if rest:
            why = f"a packet of {len(payload):,} bytes is no whole number of {kind}"
            self._writer.keep_unfit(outlet.channel, payload, f"{why}, at {sample.itemsize:,} each")
        elif count == 1:
            outlet.put(np.frombuffer(payload, sample)[0], time)
        elif count:
            outlet.put_at_once(np.frombuffer(payload, sample), time)
