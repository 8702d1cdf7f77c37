"""Runs one module of a graph: connects it to its rings, and starts and restarts its process."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

import rbnb
from rbnb.bridge.graph.spec import Input, Module, ServerSpec
from rbnb.bridge.input.encoders import PacketEncoder, PlainEncoder
from rbnb.bridge.input.ring_readers import InputReader, LiveInputReader, WindowInputReader
from rbnb.bridge.input.stdin_queue import StdinQueue
from rbnb.bridge.output.ring_writer import ModuleWriter
from rbnb.bridge.report import PrintLine, Report
from rbnb.bridge.runtime.command_bus import CommandBus, CommandBusMember
from rbnb.bridge.runtime.process import ModuleProcess, ProcessOutcome
from rbnb.system.backoff import Backoff
from rbnb.system.processes import describe_exit

# The delay before a restart grows from the first of these to the second.
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.25, 30.0
# A process that has run this long resets the count of restarts, and their delay.
_STEADY_SECONDS = 10.0
_LATE_INPUT = "input came after its cycle had seemed at rest; give it more `grace`"


class ModuleNode:
    """A running module: its readers, queue and writer, which all last across restarts.

    The `readers` put frames into the `stdin_queue`, from which each process is fed. The `writer`
    stores what each process writes. The runner steers the node by setting `input_is_finite` and
    `halt`, and by ending its `stdin_queue`.
    """

    def __init__(
        self,
        module: Module,
        server: ServerSpec,
        bus: CommandBus,
        kill_now: threading.Event,
        print_line: PrintLine,
    ) -> None:
        self.module = module
        self.report = report = Report(module.name, print_line)
        self.writer = ModuleWriter(module, module.server or server, report)
        self.stdin_queue = StdinQueue()
        self.upstream: set[ModuleNode] = set()  # the nodes that feed it directly
        self.on_cycle = False  # it feeds itself, directly or through other nodes
        self.readers: list[InputReader] = []
        self.input_is_finite = threading.Event()  # its input will end, or has ended
        self.halt = threading.Event()  # end the process, and start no other
        self.ended = False  # set only after its rings are closed, with their frames delivered
        self.kill_now = kill_now  # set by a second Ctrl-C: skip all waiting
        # The failure for `report_missed_input` to report, if input comes after the process has
        # ended.
        self._missed_input = ""
        member = CommandBusMember(module, self.stdin_queue, report)
        if module.taskbus:
            bus.members.append(member)
        self.on_command: Callable[[str], object] = partial(bus.route, member)
        self.encoder = PacketEncoder(module) if module.taskbus else PlainEncoder(module)
        self._process: ModuleProcess | None = None

    @property
    def quiet_for(self) -> float:
        """For how many seconds the current process has been idle, or 0 if there is none."""
        return process.quiet_for if (process := self._process) else 0

    def subscribe(self, nodes: Sequence["ModuleNode"]) -> None:
        """Open a reader for each group of inputs, and set `upstream` to the nodes that feed them.

        Inputs share a reader if they agree in their server, in whether they skip ahead, and in
        whether they come from outside the graph. Another module's output is read from that module's
        server.
        """
        module, groups = self.module, dict[tuple[ServerSpec, bool, bool], list[Input]]()
        for pin in module.inputs:
            named: dict[tuple[ServerSpec, bool, bool], list[str]] = {}
            for pattern in pin.channels:
                producer = next((node for node in nodes if node.module.feeds(pattern)), None)
                if producer:
                    self.upstream.add(producer)
                key = (producer or self).writer.server, pin.monitor, producer is None
                named.setdefault(key, []).append(pattern)
            for key, patterns in named.items():
                groups.setdefault(key, []).append(replace(pin, channels=tuple(patterns)))
        for (server, _, outside), pins in groups.items():
            shared = module, tuple(pins), server, self.encoder, self.stdin_queue, self.report
            if outside and module.window and not module.follow:
                self.readers.append(WindowInputReader(*shared))
            else:
                writers = [node.writer for node in self.upstream if node.writer.server == server]
                self.readers.append(LiveInputReader(*shared, writers=None if outside else writers))
            self.readers[-1].open()

    def caught_up(self) -> bool:
        """Return whether all the input that exists so far has been queued."""
        return all(reader.caught_up() for reader in self.readers)

    def start(self) -> None:
        """Start a thread for each reader, and one that runs the processes."""
        for reader in self.readers:
            self.spawn(reader.run)
        self.spawn(self._run)

    def close(self) -> None:
        """Drop any queued input, close the readers, and deliver the last output."""
        try:
            self.stdin_queue.end(abandon=True)
            for reader in self.readers:
                reader.close()
            self.writer.close(self.kill_now)
            self.report.summarize()
        finally:
            self.ended = True

    def report_missed_input(self) -> None:
        """Report if other modules wrote frames that this one was never fed.

        Call this once the whole graph has ended, since only then is it known what they wrote.
        """
        lossless = self.upstream and not any(pin.monitor for pin in self.module.inputs)
        inside = [each for each in self.readers if not each.endless]
        if lossless and (self.stdin_queue.refused or not all(each.caught_up() for each in inside)):
            if self._missed_input:
                self.report.fail(self._missed_input)
            elif self.halt.is_set() and not (self.on_cycle or self.report.status):
                self.report.note("it was stopped before it had read all its input")

    def _run(self) -> None:
        try:
            self._guarded(self._run_processes)
        finally:
            self.close()

    def _run_processes(self) -> None:
        """Run the program, and run it again for as long as its `restart` policy says."""
        module, restarts = self.module, 0
        backoff = Backoff(_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS)
        while True:
            began, self._process = monotonic(), ModuleProcess(self)
            outcome, self._process = self._process.run(), None
            if monotonic() - began > _STEADY_SECONDS:
                restarts = 0
                backoff.reset()
            if not (wanted := self._should_restart(outcome)) or restarts >= module.max_restarts:
                break
            delay = backoff.next_delay()
            self._note_exit(outcome, f"; restarting it in {delay:g} s")
            restarts += 1
            if self.halt.wait(delay):
                return
        self._report_last_outcome(outcome)
        if wanted:
            self.report.fail(f"giving up after {restarts} restarts in a row", self.report.status)

    def _should_restart(self, outcome: ProcessOutcome) -> bool:
        policy = self.module.restart
        input_is_done = self.stdin_queue.ended and not outcome.left_input_unread
        wanted = policy == "always" or (policy == "on-failure" and outcome.status != 0)
        return wanted and not (input_is_done or outcome.forced or self.halt.is_set())

    def _report_last_outcome(self, outcome: ProcessOutcome) -> None:
        """Report how the last process ended, if it failed or ended too early.

        Sometimes an early end matters only if more input comes. The message is then kept for
        `report_missed_input`.
        """
        if status := outcome.status:
            self._note_exit(outcome)
            self.report.status = status if status > 0 else 128 - status  # a signal: as in a shell
        elif self.halt.is_set() or self.report.status:
            return
        elif self.on_cycle:
            if self.stdin_queue.ended:
                self._missed_input = _LATE_INPUT
        elif not self.module.taskbus:  # a plain program may stop reading early, as `head` does
            if outcome.left_input_unread and self.module.outputs:
                self.report.note("it has ended before it had read all its input")
        elif outcome.left_input_unread:
            self._note_exit(outcome, " before it had read all its input")
            self.report.status = 1
        elif not self.stdin_queue.ended and any(each.endless for each in self.readers):
            self._note_exit(outcome, " before it was told to quit")
        elif not self.stdin_queue.ended:
            self._missed_input = "it ended with exit status 0 before it had read all its input"

    def _note_exit(self, outcome: ProcessOutcome, more: str = "") -> None:
        how, lines = "failed" if outcome.status else "ended", outcome.last_lines
        lead = ". Its last lines on stderr:" * bool(lines)
        self.report.note(f"it {how} with {describe_exit(outcome.status)}{more}{lead}", lines)

    def spawn(self, work: Callable[[], object]) -> threading.Thread:
        """Run `work` in a new thread. If it fails, the module halts."""
        thread = threading.Thread(None, self._guarded, "rbnb-bridge", [work], daemon=True)
        thread.start()
        return thread

    def _guarded(self, work: Callable[[], object]) -> None:
        """Run `work`. If it raises, report that as the module's failure, and halt the module."""
        try:
            work()
        except rbnb.Closed:
            pass
        except Exception as error:
            known = isinstance(error, rbnb.Error | OSError)
            self.report.fail(str(error) if known else f"{error!r}; this is a fault in rbnb")
            self.halt.set()
