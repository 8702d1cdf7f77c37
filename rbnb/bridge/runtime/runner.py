"""Runs a graph of modules until all of them have ended.

The nodes run in threads of their own. The runner polls them, and makes the two decisions that need
a view of the whole graph:

- When a module's input is complete. It is complete once every module upstream has ended, and all
  their frames are queued for it. In this way, modules with a finite input end one after another,
  from the sources down. A live input from outside is never complete.
- When a module must halt, after Ctrl-C or a failure. Sources halt first, and each module downstream
  then has its `grace` to take their last output.
"""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import rbnb
from rbnb.bridge.graph.spec import Module, ServerSpec
from rbnb.bridge.report import PrintLine
from rbnb.bridge.runtime.command_bus import CommandBus
from rbnb.bridge.runtime.node import ModuleNode
from rbnb.system.child_process import resolve_program

_TICK_SECONDS = 0.05


class Runner:
    """Runs one graph: call `open`, and then `run`. A signal handler may call `interrupt`."""

    def __init__(
        self,
        modules: Sequence[Module],
        server: ServerSpec,
        print_line: PrintLine,
        *,
        fail_fast: bool = False,
        keeps_data: bool = True,
    ) -> None:
        """Make a node for each module. `server` is for the modules that name none of their own.

        With `fail_fast`, the first failure stops all modules. `keeps_data` is False if the rings
        vanish when the run ends. The sources are then stopped once no module is left to read them.
        """
        self._fail_fast = fail_fast
        self._keeps_data = keeps_data
        self._interruptions = 0
        self._kill_now = threading.Event()
        self._status = 0
        self._stop_time = math.inf  # when the graph was first asked to stop
        # For each node that still runs, the running nodes that feed it, directly or not.
        self._ancestors: dict[ModuleNode, set[ModuleNode]] = {}
        # The last time at which each node had an ancestor that was still running.
        self._last_fed_at: dict[ModuleNode, float] = {}
        bus, ready = CommandBus(), with_located_programs(modules)
        self._nodes = [ModuleNode(each, server, bus, self._kill_now, print_line) for each in ready]

    def open(self) -> None:
        """Open every ring, and then subscribe every input. No program is started yet.

        With this order, no module can miss another's first frame, and any error from the server
        comes before a program has run.
        """
        patterns = [each for node in self._nodes for each in node.module.input_patterns]
        with ExitStack() as undo:
            for node in self._nodes:
                undo.callback(node.close)
                node.writer.open(is_read=any(map(node.module.feeds, patterns)))
            for node in self._nodes:
                node.subscribe(self._nodes)
            undo.pop_all()

    def interrupt(self) -> None:
        """Ask the modules to end. A second call kills them."""
        self._interruptions += 1

    def run(self) -> int:
        """Run all modules to their end. Return the status of the first that failed, or 0."""
        self._ancestors = _find_ancestors(self._nodes)
        for node in self._nodes:
            node.on_cycle = node in self._ancestors[node]
            node.start()
        while self._ancestors:
            time.sleep(_TICK_SECONDS)
            if ended := [node for node in self._ancestors if node.ended]:
                running = [node for node in self._ancestors if node not in ended]
                self._ancestors = _find_ancestors(running)
                self._handle_ended(ended)
            if self._interruptions:
                self._request_stop()
            if self._interruptions > 1:
                self._kill_now.set()
            for node in self._ancestors:
                if self._should_halt(node):
                    node.halt.set()
                elif node.module.inputs and not node.stdin_queue.ended:
                    self._end_input_if_complete(node)
        for node in self._nodes:
            node.report_missed_input()
            self._status = self._status or node.report.status
        return self._status

    def _handle_ended(self, ended: list[ModuleNode]) -> None:
        """Keep the first failure's status, and stop the graph if it should not go on."""
        failed = [node for node in ended if node.report.status]
        self._status = self._status or next((node.report.status for node in failed), 0)
        readers = [node for node in self._nodes if node.module.inputs]
        if failed and self._fail_fast:
            self._request_stop()
        elif readers and not self._keeps_data and all(node.ended for node in readers):
            self._request_stop()  # nothing would read or keep what the sources write
        elif failed and any(not node.module.inputs for node in self._ancestors):
            failed[0].report.note("the other modules go on without it")

    def _request_stop(self) -> None:
        self._stop_time = min(self._stop_time, time.monotonic())

    def _should_halt(self, node: ModuleNode) -> bool:
        """Return whether a node must halt now, because the graph has been asked to stop.

        A node with no live input from outside, and not on a cycle, first gets time to read what
        other modules fed it: it halts `grace` after the last of them has ended. Any other node
        halts at once.
        """
        drains = node.upstream and not (node.on_cycle or self._kill_now.is_set())
        drains = drains and not any(each.endless for each in node.readers)
        now = time.monotonic()
        if not drains:
            return now >= self._stop_time
        if self._ancestors[node]:
            self._last_fed_at[node] = now
            return False
        due: float = max(self._stop_time, self._last_fed_at.get(node, 0)) + node.module.grace
        return now >= due

    def _end_input_if_complete(self, node: ModuleNode) -> None:
        """End a node's input if nothing more can come, and all that came is queued."""
        ancestors = self._ancestors[node]
        group = ancestors or {node}
        if any(reader.endless for each in group for reader in each.readers):
            return
        if not ancestors:
            node.input_is_finite.set()
            if node.caught_up():
                node.stdin_queue.end()
        elif all(node in self._ancestors[each] and not each.stdin_queue.ended for each in group):
            self._end_cycle_if_quiet(group)  # all that still feeds the node is its own cycle

    def _end_cycle_if_quiet(self, members: set[ModuleNode]) -> None:
        """End a cycle once all its members have been idle for their `grace`.

        This ends the input of the cycle's entries: the members that were fed from outside the
        cycle. The other members then end in turn. A cycle with no entry runs until one of its
        modules ends.
        """
        entries = [each for each in members if each.upstream - members or each.module.window]
        for each in members if entries else ():
            each.input_is_finite.set()
        # `caught_up` is asked first, since a frame that was just queued makes a module busy again.
        resting = (each.caught_up() and each.quiet_for > each.module.grace for each in members)
        if entries and all(resting):
            for each in entries:
                each.stdin_queue.end()


def with_located_programs(modules: Sequence[Module]) -> list[Module]:
    """Return the modules with their executables found, ready to run.

    Raises one error that names every module whose executable cannot be run.
    """
    found, lacking = [], []
    for module in modules:
        try:
            program = module.program and resolve_program(module.program)
            found.append(replace(module, program=program))
        except rbnb.InvalidArgument as error:
            lacking.append(f"{module.name}: {error}" if len(modules) > 1 else str(error))
    if lacking:
        raise rbnb.InvalidArgument("; ".join(lacking))
    return found


def _find_ancestors(nodes: list[ModuleNode]) -> dict[ModuleNode, set[ModuleNode]]:
    """Return, for each node, all of these nodes that feed it, directly or through others.

    A node that is on a cycle is among its own ancestors.
    """
    ancestors, among = {}, set(nodes)
    for node in nodes:
        found, pending = set[ModuleNode](), [node]
        while pending:
            new = (pending.pop().upstream & among) - found
            found |= new
            pending += new
        ancestors[node] = found
    return ancestors
