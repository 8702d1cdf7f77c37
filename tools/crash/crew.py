"""The processes and links of a run, of whichever setup, and what can be done to them."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import rbnb
from tools.children import Child, Stuck, until
from tools.crash import journal
from tools.crash.evidence import Evidence
from tools.crash.forks import Fork
from tools.crash.host import Host
from tools.crash.journal import Trapped
from tools.crash.plan import RESUMING, Blow, Moment, Trouble
from tools.crash.rings import SHAPES
from tools.relay import Relay, Target

T = TypeVar("T")

# A fault may have ended the very client that is waited for.
_PATIENCE_AFTER_A_FAULT = 10


class Crew:
    def __init__(self, folder: Path, seed: int, rings: Sequence[str], evidence: Evidence) -> None:
        self.folder = folder
        self.seed = seed
        self.rings = rings
        self.evidence = evidence
        self.cleanup = ExitStack()
        self.clients: dict[str, Child] = {}
        self.working: set[str] = set()  # the clients whose present process has written a record
        self.boots: dict[str, int] = {}  # when the machine of a source last seemed to start
        self._hosts: list[Host] = []
        self._commands: dict[str, Callable[[], Sequence[object]]] = {}
        self._launches = Counter[str]()
        self._start = ""  # the position at which every ring is empty
        self._stopping: set[str] = set()
        self._repairs: list[threading.Timer] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup.close()

    def add_host(self, name: str, module: str, *arguments: object) -> Host:
        """Its data is in the folder of its name."""
        prepare = partial(self._spawn, name, module, self.folder / name, *arguments)
        self._hosts.append(host := Host(name, prepare))
        return host

    def add_relay(self, target: Target) -> Relay:
        return self.cleanup.enter_context(Relay(target))

    def add_client(self, role: str, *command: object) -> None:
        self._commands[role] = lambda: command

    def add_source(self, ring: str, address: str, plants: str = "") -> None:
        command = "tools.crash.source", address, self.seed, ring
        spool = self.folder / f"{ring}-spool"
        self._commands[ring] = lambda: (
            *command,
            self._launches[ring],
            spool,
            self.boots.get(ring, 0),
            plants,
        )

    def add_sink(self, role: str, address: str) -> None:
        def command() -> Sequence[object]:
            position = self.evidence.position if role == RESUMING else self._start
            return "tools.crash.sink", address, role, position, *self.rings

        self._commands[role] = command

    def create_rings(self, address: str) -> None:
        for ring in self.rings:
            shape = SHAPES[ring]
            rbnb.Source(ring, address, archive=shape.archive, cache=shape.cache).close()

    def note_start(self, address: str) -> None:
        """Where the sinks begin. To be called at their server, before the first frame."""
        with rbnb.Sink(address) as sink, sink.subscribe("**") as stream:
            self._start = self.evidence.position = stream.position

    def launch(self, role: str) -> None:
        """Start a client, after killing the one that has its role."""
        self.dismiss(role)
        self.clients[role] = self._spawn(role, *self._commands[role]())

    def dismiss(self, role: str) -> None:
        if old := self.clients.pop(role, None):
            old.kill()
            self._read(role, old)
        self.working.discard(role)

    def stop(self, role: str) -> None:
        """A source or the resizer finishes its work and ends. A sink stops being slow."""
        self._stopping.add(role)
        self.clients[role].order("stop")

    def kill(self, host: Host, moment: Moment = Moment.RANDOM, spared: int = 0) -> None:
        trapped = moment not in (Moment.RANDOM, Moment.START)
        records = self.evidence.journals.setdefault(host.name, [])
        before = len(records)
        if trapped:
            host.up = False
            host.child.order(f"{moment} {spared}")
            self.until(lambda: host.child.ended, f"the moment {moment}")
        elif host.child.ended:
            raise Stuck(host.child.obituary())
        host.kill()
        self._read(host.name, host.child)
        if trapped and Trapped(moment) not in records[before:]:
            raise Stuck(host.child.obituary())
        self.check_log(host.child)

    def check_log(self, child: Child) -> None:
        if "Traceback" in child.log.read_text(errors="replace"):
            self.evidence.faults.append(f"an exception was logged: {child.log.name}")

    def disturb(self, relay: Relay, blow: Blow) -> None:
        """The link mends by itself."""
        if blow.trouble is Trouble.CUT:
            relay.cut()
            return
        if blow.trouble is Trouble.STALL:
            relay.stall()
        else:
            relay.replies.clear()
        repair = relay.resume if blow.trouble is Trouble.STALL else relay.cut
        self._repairs.append(threading.Timer(blow.seconds, repair))
        self._repairs[-1].start()

    def await_repairs(self) -> None:
        for repair in self._repairs:
            repair.join()

    def await_sink(self, sink: str, ends: dict[str, int]) -> None:
        shown = self.evidence.shown
        self.until(
            lambda: all(shown[sink, ring] >= end for ring, end in ends.items()),
            f"{sink} to see the last frames",
        )

    def until(self, condition: Callable[[], T | None], what: str) -> T:
        deadline = time.monotonic() + _PATIENCE_AFTER_A_FAULT

        def holds() -> T | None:
            if self.evidence.faults and time.monotonic() > deadline:
                raise Stuck(f"waited in vain for {what}")
            self.collect()
            for host in self._hosts:
                if host.up and host.child.ended:
                    raise Stuck(host.child.obituary())
            return condition()

        return until(holds, what)

    def collect(self) -> None:
        """Read the journals. A client that has failed is a fault, and is replaced."""
        for host in self._hosts:
            self._read(host.name, host.child)
        for role, child in list(self.clients.items()):
            ended = child.ended
            self._read(role, child)
            if not ended:
                continue
            if child.process.returncode or role not in self._stopping:
                self.evidence.faults.append(f"a client failed: {child.obituary()}")
            if role in self._stopping:
                del self.clients[role]
            else:
                self.launch(role)

    def _read(self, role: str, child: Child) -> None:
        for record in journal.parse(child.lines()):
            self.evidence.add(role, record)
            self.working.add(role)

    def _spawn(self, role: str, *arguments: object) -> Child:
        child = Fork(self.folder / f"{role}-{self._launches[role]}", *arguments)
        self._launches[role] += 1
        self.cleanup.callback(child.kill)
        return child
