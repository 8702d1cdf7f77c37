"""A running module: its rings and its inputs, and one process after another."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

import rbnb
from rbnb.bridge.graph.spec import Input, Module, ServerSpec
from rbnb.bridge.input.encoders import PacketEncoder, PlainEncoder
from rbnb.bridge.input.ring_readers import InputReader, LiveInputReader, WindowInputReader
from rbnb.bridge.input.stdin_queue import StdinQueue
from rbnb.bridge.output.ring_writer import ModuleWriter
from rbnb.bridge.report import Report, Say
from rbnb.bridge.runtime.command_bus import CommandBus, CommandBusMember
from rbnb.bridge.runtime.process import ModuleProcess, ProcessContext, ProcessOutcome
from rbnb.system.processes import describe_exit

_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.25, 30.0
# A process that has run this long starts the count of restarts anew.
_STEADY_SECONDS = 10.0


class ModuleNode:
    def __init__(
        self, module: Module, server: ServerSpec, bus: CommandBus, hurry: threading.Event, say: Say
    ) -> None:
        self.module = module
        self.report = report = Report(module.name, say)
        self.writer = ModuleWriter(module, module.server or server, report)
        self.inlet = StdinQueue()
        self.upstream: set[ModuleNode] = set()
        self.on_cycle = False
        self.followers: list[InputReader] = []
        self.bounded = threading.Event()
        self.halt = threading.Event()
        self.ended = False  # and the server has all its frames
        self._hurry = hurry
        self._missed = ""  # what to say if more input came after its end
        member = CommandBusMember(module, self.inlet, report)
        if module.taskbus:
            bus.members.append(member)
        self._on_command = partial(bus.route, member)
        self._encoder = PacketEncoder(module) if module.taskbus else PlainEncoder(module)
        self._process: ModuleProcess | None = None

    @property
    def quiet_for(self) -> float:
        return process.quiet_for if (process := self._process) else 0

    def follow(self, nodes: Sequence["ModuleNode"]) -> None:
        """Subscribe. A channel of another module is read from that module's server."""
        module, groups = self.module, dict[tuple[ServerSpec, bool, bool], list[Input]]()
        for pin in module.inputs:
            named: dict[tuple[ServerSpec, bool, bool], list[str]] = {}
            for pattern in pin.channels:
                producer = next((node for node in nodes if node.module.feeds(pattern)), None)
                self.upstream |= {producer} if producer else set()
                key = (producer or self).writer.server, pin.monitor, producer is None
                named.setdefault(key, []).append(pattern)
            for key, patterns in named.items():
                part = Input(tuple(patterns), pin.monitor, pin.pin, pin.subject)
                groups.setdefault(key, []).append(part)
        for (server, _, outside), pins in groups.items():
            shared = module, pins, server, self._encoder, self.inlet, self.report
            if outside and module.window and not module.follow:
                self.followers.append(WindowInputReader(*shared))
            else:
                writers = [node.writer for node in self.upstream if node.writer.server == server]
                self.followers.append(
                    LiveInputReader(*shared, writers=None if outside else writers)
                )
            self.followers[-1].open()

    def caught_up(self) -> bool:
        return all(follower.caught_up() for follower in self.followers)

    def start(self) -> None:
        for follower in self.followers:
            self._spawn(follower.run)
        self._spawn(self._run)

    def close(self) -> None:
        try:
            self.inlet.end(abandon=True)
            for follower in self.followers:
                follower.close()
            self.writer.close(self._hurry)
            self.report.sum_up()
        finally:
            self.ended = True

    def look_back(self) -> None:
        """Once the whole graph has ended, so that it is known what more this module was sent."""
        lossless = self.upstream and not any(pin.monitor for pin in self.module.inputs)
        inside = [each for each in self.followers if not each.endless]
        if lossless and (self.inlet.refused or not all(each.caught_up() for each in inside)):
            if self._missed:
                self.report.fail(self._missed)
            elif self.halt.is_set() and not (self.on_cycle or self.report.status):
                self.report.tell("it was stopped before it had read all its input")

    def _run(self) -> None:
        try:
            self._guarded(self._run_processes)
        finally:
            self.close()

    def _run_processes(self) -> None:
        module, restarts = self.module, 0
        parts = ProcessContext(
            module=module,
            inlet=self.inlet,
            encoder=self._encoder,
            writer=self.writer,
            report=self.report,
            on_command=self._on_command,
            on_cycle=self.on_cycle,
            spawn=self._spawn,
            bounded=self.bounded,
            halt=self.halt,
            hurry=self._hurry,
        )
        while True:
            began, self._process = monotonic(), ModuleProcess(parts)
            outcome, self._process = self._process.run(), None
            restarts = 0 if monotonic() - began > _STEADY_SECONDS else restarts
            if not self._is_due_again(outcome):
                self._conclude(outcome)
                return
            if restarts >= module.max_restarts:
                self._conclude(outcome)
                self.report.fail(
                    f"giving up after {restarts} restarts in a row", self.report.status
                )
                return
            delay = min(_FIRST_DELAY_SECONDS * 2 ** min(restarts, 10), _LONGEST_DELAY_SECONDS)
            self._tell_end(outcome, f"; restarting it in {delay:g} s")
            restarts += 1
            if self.halt.wait(delay):
                return

    def _is_due_again(self, outcome: ProcessOutcome) -> bool:
        policy, through = self.module.restart, self.inlet.ended and not outcome.left_input
        wanted = policy == "always" or (policy == "on-failure" and outcome.status != 0)
        return wanted and not (through or outcome.forced or self.halt.is_set())

    def _conclude(self, outcome: ProcessOutcome) -> None:
        if status := outcome.status:
            self._tell_end(outcome)
            self.report.status = status if status > 0 else 128 - status
        elif self.halt.is_set() or self.report.status:
            return
        elif self.on_cycle:
            if self.inlet.ended:
                self._missed = "input came after its cycle had seemed at rest; give it more `grace`"
        elif not self.module.taskbus:  # it may be `head`
            if outcome.left_input and self.module.outputs:
                self.report.tell("it has ended before it had read all its input")
        elif outcome.left_input:
            self._tell_end(outcome, " before it had read all its input")
            self.report.status = 1
        elif not self.inlet.ended and any(each.endless for each in self.followers):
            self._tell_end(outcome, " before it was told to quit")
        elif not self.inlet.ended:
            self._missed = "it ended with exit status 0 before it had read all its input"

    def _tell_end(self, outcome: ProcessOutcome, more: str = "") -> None:
        how, lines = "failed" if outcome.status else "ended", outcome.last_lines
        lead = ". Its last lines on stderr:" * bool(lines)
        self.report.tell(f"it {how} with {describe_exit(outcome.status)}{more}{lead}", lines)

    def _spawn(self, work: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(
            target=self._guarded, args=[work], name="rbnb-bridge", daemon=True
        )
        thread.start()
        return thread

    def _guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
        except rbnb.Closed:
            pass
        except Exception as error:
            known = isinstance(error, rbnb.Error | OSError)
            self.report.fail(str(error) if known else f"{error!r}; this is a fault in rbnb")
            self.halt.set()
