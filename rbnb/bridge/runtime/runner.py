"""Runs a graph of modules, and ends each one's input once nothing more can come."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import rbnb
from rbnb.bridge.graph.spec import Module, ServerSpec
from rbnb.bridge.report import Say
from rbnb.bridge.runtime.command_bus import CommandBus
from rbnb.bridge.runtime.node import ModuleNode
from rbnb.system.child_process import resolve_program

_TICK_SECONDS = 0.05


class Runner:
    """`interrupt` may be called from a signal handler."""

    def __init__(
        self,
        modules: Sequence[Module],
        server: ServerSpec,
        say: Say,
        *,
        fail_fast: bool = False,
        keeps_data: bool = True,
    ) -> None:
        self._fail_fast = fail_fast
        self._keeps_data = keeps_data
        self._interruptions = 0
        self._hurry = threading.Event()
        self._status = 0
        self._stopped_at = math.inf
        self._fed_at: dict[ModuleNode, float] = {}  # when each was last seen with a node above it
        self._above: dict[
            ModuleNode, set[ModuleNode]
        ] = {}  # of the running nodes, all that lead to each
        bus = CommandBus()
        self._nodes = [
            ModuleNode(each, server, bus, self._hurry, say)
            for each in with_located_programs(modules)
        ]

    def open(self) -> None:
        """Every input is in force before any program starts, so that none misses a frame."""
        with ExitStack() as undo:
            for node in self._nodes:
                undo.callback(node.close)
                patterns = (
                    p for each in self._nodes for pin in each.module.inputs for p in pin.channels
                )
                node.writer.open(is_read=any(map(node.module.feeds, patterns)))
            for node in self._nodes:
                node.follow(self._nodes)
            undo.pop_all()

    def interrupt(self) -> None:
        """The first asks the modules to end, and the second kills them."""
        self._interruptions += 1

    def run(self) -> int:
        """Returns the status of the first module that failed, or 0."""
        self._above = _ancestors(self._nodes)
        for node in self._nodes:
            node.on_cycle = node in self._above[node]
            node.start()
        while self._above:
            time.sleep(_TICK_SECONDS)
            if ended := [node for node in self._above if node.ended]:
                self._above = _ancestors([node for node in self._above if node not in ended])
                self._note_ends(ended)
            if self._interruptions:
                self._stop()
            if self._interruptions > 1:
                self._hurry.set()
            for node in self._above:
                if self._is_due_to_halt(node):
                    node.halt.set()
                elif node.module.inputs and not node.inlet.ended:
                    self._end_input_if_through(node)
        for node in self._nodes:
            node.look_back()
            self._status = self._status or node.report.status
        return self._status

    def _note_ends(self, ended: list[ModuleNode]) -> None:
        failed = [node for node in ended if node.report.status]
        self._status = self._status or next((node.report.status for node in failed), 0)
        readers = [node for node in self._nodes if node.module.inputs]
        if failed and self._fail_fast:
            self._stop()
        elif readers and not self._keeps_data and all(node.ended for node in readers):
            self._stop()  # what the sources give would go nowhere
        elif failed and any(not node.module.inputs for node in self._above):
            failed[0].report.tell("the other modules go on without it")

    def _stop(self) -> None:
        self._stopped_at = min(self._stopped_at, time.monotonic())

    def _is_due_to_halt(self, node: ModuleNode) -> bool:
        """One that only other modules feed gets a moment after their end to take their output."""
        drains = node.upstream and not (node.on_cycle or self._hurry.is_set())
        drains = drains and not any(each.endless for each in node.followers)
        now = time.monotonic()
        if not drains:
            return now >= self._stopped_at
        if self._above[node]:
            self._fed_at[node] = now
            return False
        due: float = max(self._stopped_at, self._fed_at.get(node, 0)) + node.module.grace
        return now >= due

    def _end_input_if_through(self, node: ModuleNode) -> None:
        above = self._above[node]
        group = above or {node}
        if any(follower.endless for each in group for follower in each.followers):
            return
        if not above:
            node.bounded.set()
            if node.caught_up():
                node.inlet.end()
        elif all(node in self._above[each] and not each.inlet.ended for each in above):
            self._open_cycle(above)

    def _open_cycle(self, members: set[ModuleNode]) -> None:
        """A cycle that was fed from outside is through once it has come to rest."""
        fed = [each for each in members if each.upstream - members or each.module.window]
        for each in members if fed else ():
            each.bounded.set()
        # In this order, since a frame that a module has just been given makes it busy.
        resting = (each.caught_up() and each.quiet_for > each.module.grace for each in members)
        if fed and all(resting):
            for each in fed:
                each.inlet.end()


def with_located_programs(modules: Sequence[Module]) -> list[Module]:
    """With commands that can be run. Raises one error that names every module that has none."""
    found, lacking = [], []
    for module in modules:
        try:
            found.append(
                replace(module, program=module.program and resolve_program(module.program))
            )
        except rbnb.InvalidArgument as error:
            lacking.append(f"{module.name}: {error}" if len(modules) > 1 else str(error))
    if lacking:
        raise rbnb.InvalidArgument("; ".join(lacking))
    return found


def _ancestors(nodes: list[ModuleNode]) -> dict[ModuleNode, set[ModuleNode]]:
    above, among = {}, set(nodes)
    for node in nodes:
        found, pending = set[ModuleNode](), [node]
        while pending:
            new = (pending.pop().upstream & among) - found
            found |= new
            pending += new
        above[node] = found
    return above
