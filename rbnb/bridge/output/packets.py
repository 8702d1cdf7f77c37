"""Stores a Taskbus module's stdout: each data packet is a frame, and commands are passed on."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from rbnb.bridge.graph.payload_types import PayloadType
from rbnb.bridge.graph.spec import Module, Output
from rbnb.bridge.output.ring_writer import PATH_ATTRIBUTE, ChannelWriter, ModuleWriter
from rbnb.bridge.report import Report
from rbnb.bridge.taskbus import packets
from rbnb.bridge.timing.timestamper import InputHistory, Timestamper
from rbnb.model.names import source_of

MAX_PATHS = 1000


class Unanswered(Enum):
    """Whether a process has yet to answer some of its input: no, probably, or surely."""

    NONE = auto()
    LIKELY = auto()
    SURE = auto()


class _PacketStream(NamedTuple):
    """The packets of one subject on one path: their channel, their type and their times."""

    out: ChannelWriter
    payload: PayloadType
    timestamper: Timestamper


@dataclass(eq=False)
class PacketOutput:
    """Parses the stdout of one Taskbus process, and stores each packet in its pin's channel.

    A pin's first path goes to the channel itself, and each further path to CHANNEL/PATH.
    """

    module: Module
    writer: ModuleWriter
    history: InputHistory
    report: Report
    on_command: Callable[[str], object]
    record: Callable[[bytes], object] | None

    def __post_init__(self) -> None:
        # Pins that share a subject cannot be told apart, so the first stands for them.
        self._outputs = {each.subject: each for each in reversed(self.module.outputs)}
        self._streams: dict[tuple[int, int], _PacketStream] = {}
        self._parser = packets.PacketParser(lambda text: self.report.fault("bad packets", text))

    def feed(self, data: bytes) -> bool:
        """Store the packets that `data` completes. Return False if none was a data packet."""
        streams, timestampers, has_data = self._streams, set[Timestamper](), False
        for subject, path, payload in self._parser.feed(data):
            if self.record:
                self.record(packets.pack(subject, path, payload))
            if subject == packets.CONTROL:
                self._command(packets.command_text(payload))
                continue
            has_data = True
            if not (stream := streams.get((subject, path)) or self._open_stream(subject, path)):
                continue
            out, kind, timestamper = stream
            if timestamper not in timestampers:
                timestampers.add(timestamper)
                timestamper.select_input()
            if kind.dtype == "blob":
                out.put(payload, timestamper.next())
            elif kind.dtype == "text":
                out.put(payload.rstrip(b"\0").decode(errors="backslashreplace"), timestamper.next())
            else:
                self._put_numbers(stream, payload)
        for timestamper in timestampers:
            timestamper.check_lag()
        return has_data

    @property
    def unanswered(self) -> Unanswered:
        """Whether the process still owes output for the input that it was fed.

        A pin may be meant to answer only now and then, so this is sure only if every pin is behind.
        """
        module, timestampers = self.module, [s.timestamper for s in self._streams.copy().values()]
        if not timestampers:
            answers = module.timing in ("auto", "order") and any(p.channel for p in module.outputs)
            return Unanswered.SURE if answers and self.history.logs else Unanswered.NONE
        behind = [each for each in timestampers if each.is_behind]
        if behind == timestampers and not any(each.counts_packets for each in behind):
            return Unanswered.SURE
        return Unanswered.LIKELY if behind else Unanswered.NONE

    def on_pause(self) -> None:
        """Do nothing: packets are stored as they come, so none is held back."""

    def on_idle(self) -> None:
        """Check the timing, now that the process has read all its input and is silent."""
        for stream in self._streams.values():
            stream.timestamper.on_idle()

    def end(self, *, cut_short: bool) -> None:
        """Report a truncated last packet. Unless the process was `cut_short`, check the timing."""
        self._parser.end()
        if not cut_short:
            for stream in self._streams.values():
                stream.timestamper.end()

    def _command(self, text: str) -> None:
        if (output := self._outputs.get(packets.CONTROL)) and output.channel:
            self.writer.channel_writer(output.channel).put(text)
        self.on_command(text)

    def _open_stream(self, subject: int, path: int) -> _PacketStream | None:
        """Begin the stream of a new subject and path. Return None if it is not stored."""
        output = self._outputs.get(subject)
        if output is None:
            pins = (each for each in self.module.outputs if each.pin)
            known = ", ".join(f"{each.subject} ({each.pin})" for each in pins) or "none"
            self.report.fault(
                "packets of unknown subjects",
                f"a packet has the unknown subject {subject}, and is dropped; its own are {known}",
            )
            return None
        if not (output.channel and (out := self._writer_for_path(output, output.channel, path))):
            return None
        # After a restart, samples at a rate do not continue those of the previous process.
        out.gap = out.last_frame >= 0
        timestamper = Timestamper(self.module, self.history, self.report, out.channel, path)
        stream = self._streams[subject, path] = _PacketStream(out, output.payload, timestamper)
        return stream

    def _writer_for_path(self, output: Output, channel: str, path: int) -> ChannelWriter | None:
        """Return the writer for one path of a pin, or None if the pin has too many paths."""
        paths = self.writer.paths.setdefault(channel, {})
        if path not in paths:
            if len(paths) == MAX_PATHS:
                self.report.fault(
                    "packets on too many paths",
                    f"pin {output.pin} has over {MAX_PATHS:,} paths, so path {path} is lost",
                )
                return None
            ring = self.writer.rings[source_of(channel)]
            # The first path to arrive gets CHANNEL itself, unless the ring already uses that for a
            # certain path.
            first = ring.first_path(channel)
            if paths and not ring.readable:
                self.report.warn_once(
                    "paths",
                    f"its token cannot read {channel}, which may have held another of its paths"
                    " in an earlier run",
                )
            is_first = not paths if first is None else path == first
            paths[path] = self.writer.channel_writer(channel if is_first else f"{channel}/{path}")
            paths[path].describe(output.payload, **{PATH_ATTRIBUTE: path})
        return paths[path]

    def _put_numbers(self, stream: _PacketStream, payload: bytes) -> None:
        """Store a packet of numbers: as a run if its type has a rate, or else all at one time.

        A packet that is not a whole number of samples goes to CHANNEL/unfit.
        """
        out, kind, timestamper = stream
        count, rest = divmod(len(payload), (sample := kind.sample).itemsize)
        if kind.rate and count and not rest:
            for _, rate, start in timestamper.place_run(count, kind.rate, whole=True):
                out.put_run(np.frombuffer(payload, sample), rate, start)
            return
        time = None if kind.rate else timestamper.next()
        if rest:
            why = f"a packet of {len(payload):,} bytes is no whole number of {kind}"
            self.writer.keep_unfit(out.channel, payload, f"{why}, at {sample.itemsize:,} each")
        elif count == 1:
            out.put(np.frombuffer(payload, sample)[0], time)
        elif count:
            out.put_at_one_time(np.frombuffer(payload, sample), time)
