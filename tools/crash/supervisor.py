"""Starts, watches and kills the processes of a run, and breaks the connections between them."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import rbnb
from tools.children import TIMEOUT_SECONDS, Child, RunAborted, until
from tools.crash import journal
from tools.crash.checks.sorted_list import Reading, SortedList, check_windows
from tools.crash.corrections import CORRECTED, FRAMES
from tools.crash.forks import Fork
from tools.crash.journal import Compacted, Reached, Stepped
from tools.crash.observations import Observations
from tools.crash.plan import RESUMING, CrashPoint, Failure, FailureKind
from tools.crash.workload import SPECS
from tools.relay import Relay, Target


class Host:
    """One server of a run: a data folder, and the processes that serve it one after another.

    The next process is always loaded in advance and waits on standby, so that a restart is quick.
    """

    def __init__(self, name: str, prepare: Callable[[], Child]) -> None:
        self.name = name
        self.up = False  # True while it should be running, so that its exit aborts the run
        self._prepare = prepare
        self._address = ""
        self.child = self._standby = prepare()

    @property
    def address(self) -> str:
        """The address for the relays, or "" while clients may not connect.

        It is empty for a dead server, whose port may belong to another process by now.
        """
        child, address = self.child, self._address
        return "" if child.ended else address

    def start(self, command: str = "") -> None:
        """Start the standby process. Clients cannot reach it until `admit` is called.

        `command` may arm a crash point that lies within its start.
        """
        self._address = ""
        self.child, self.up = self._standby, True
        self.child.send_command(command)
        self._standby = self._prepare()

    def ends(self) -> dict[str, int]:
        """Return the end of each of the server's rings. This works before `admit`, too."""
        with rbnb.Sink(self.child.served_address()) as sink:
            return {info.name: info.frames.stop for info in sink.sources(timeout=TIMEOUT_SECONDS)}

    def admit(self) -> None:
        """Wait until the server listens, and let the relays connect clients to it."""
        self._address = self.child.served_address()

    def kill(self) -> None:
        self.up = False
        self.child.kill()
        if self.child.process.returncode != -signal.SIGKILL:
            raise RunAborted(self.child.exit_message())


T = TypeVar("T")

# Once a fault is found, waits give up this soon, since the fault may have ended the client that is
# being waited for.
_SECONDS_AFTER_A_FAULT = 10


class Supervisor:
    """The base class of the scenarios. It owns the servers, clients and relays of a run.

    A scenario declares its processes with the `add_` methods, and waits with `until`, which keeps
    reading their journals into `observed`. Leaving the context kills them all.
    """

    def __init__(
        self, folder: Path, seed: int, rings: Sequence[str], observed: Observations
    ) -> None:
        self.folder = folder
        self.seed = seed
        self.rings = rings
        self.observed = observed
        self.cleanup = ExitStack()
        self.clients: dict[str, Child] = {}
        self.working: set[str] = set()  # the clients whose present process has written a record
        self.boots: dict[str, int] = {}  # the time of each source's last simulated reboot
        self.sorted_list = SortedList(seed)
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
        """Add a server that runs `module`. Its data folder is called `name`."""
        prepare = partial(self._spawn, name, module, self.folder / name, *arguments)
        self._hosts.append(host := Host(name, prepare))
        return host

    def add_relay(self, target: Target) -> Relay:
        return self.cleanup.enter_context(Relay(target))

    def add_client(self, role: str, *command: object) -> None:
        self._commands[role] = lambda: command

    def add_source(self, ring: str, address: str, bugs: str = "") -> None:
        command = "tools.crash.processes.source", address, self.seed, ring
        spool = self.folder / f"{ring}-spool"
        self._commands[ring] = lambda: (
            *command,
            self._launches[ring],
            spool,
            self.boots.get(ring, 0),
            bugs,
        )

    def add_sink(self, role: str, address: str) -> None:
        def command() -> Sequence[object]:
            position = self.observed.position if role == RESUMING else self._start
            return "tools.crash.processes.sink", address, role, position, *self.rings

        self._commands[role] = command

    def add_corrector(self, address: str, *destination: str) -> None:
        command = "tools.crash.processes.corrector", address, self.seed, *destination
        self.add_client(CORRECTED, *command)

    def create_rings(self, address: str) -> None:
        rbnb.Source(CORRECTED, address, archive=FRAMES, cache=10).close()
        for ring in self.rings:
            spec = SPECS[ring]
            rbnb.Source(ring, address, archive=spec.archive, cache=spec.cache).close()

    def note_start(self, address: str) -> None:
        """Save the stream position at which the sinks begin.

        Call this with the address of the sinks' server, before the first frame is written.
        """
        with rbnb.Sink(address) as sink, sink.subscribe("**") as stream:
            self._start = self.observed.position = stream.position

    def launch(self, role: str) -> None:
        """Start the client of this role, after killing the one that runs now, if any."""
        self.kill_client(role)
        self.clients[role] = self._spawn(role, *self._commands[role]())

    def kill_client(self, role: str) -> None:
        if old := self.clients.pop(role, None):
            old.kill()
            self._read(role, old)
        self.working.discard(role)

    def stop(self, role: str) -> None:
        """Tell a sink to stop being slow, or any other client to finish and exit."""
        self._stopping.add(role)
        self.clients[role].send_command("stop")

    def kill(self, host: Host, point: CrashPoint = CrashPoint.RANDOM, skip: int = 0) -> None:
        """Kill a server at a crash point, after letting it pass that point `skip` times."""
        from_inside = point not in (CrashPoint.RANDOM, CrashPoint.START)
        records = self.observed.journals.setdefault(host.name, [])
        before = len(records)
        if from_inside:
            host.up = False
            host.child.send_command(f"{point} {skip}")
            self.until(lambda: host.child.ended, f"the crash point {point}")
        elif host.child.ended:
            raise RunAborted(host.child.exit_message())
        host.kill()
        self._read(host.name, host.child)
        if from_inside and Reached(point) not in records[before:]:
            raise RunAborted(host.child.exit_message())
        self.check_log(host.child)

    def check_windows(self, host: Host, **how: bool) -> None:
        """Compare a server's corrected ring with the sorted list. This works before `admit`.

        `how` has the further fields of a `Reading`.
        """

        def progress() -> Stepped:
            self.collect()
            return self.observed.steps

        reading = Reading(f"{host.name} after kill {self.observed.kills.total()}", **how)
        with rbnb.Sink(host.child.served_address()) as sink:
            self.observed.faults += [*check_windows(sink, self.sorted_list, progress, reading)]
        self.observed.windows_checked += 1

    def await_corrections(self, *hosts: Host) -> None:
        """Wait until the corrected ring has wrapped, and these servers have compacted it."""

        def has_compacted(host: Host) -> bool:
            records = self.observed.journals.get(host.name, [])
            return len({each.is_compression for each in records if type(each) is Compacted}) == 2

        model, observed = self.sorted_list, self.observed
        self.until(lambda: model.end(observed.steps.acknowledged) > FRAMES, "corrections to wrap")
        self.until(lambda: all(map(has_compacted, hosts)), "compression and consolidation")

    def check_log(self, child: Child) -> None:
        if "Traceback" in child.log.read_text(errors="replace"):
            self.observed.faults.append(f"an exception was logged: {child.log.name}")

    def break_connection(self, relay: Relay, failure: Failure) -> None:
        """Cut or stall a relay, or drop its replies. It recovers by itself."""
        if failure.kind is FailureKind.CUT:
            relay.cut()
            return
        if failure.kind is FailureKind.STALL:
            relay.stall()
        else:
            relay.replies.clear()
        repair = relay.resume if failure.kind is FailureKind.STALL else relay.cut
        self._repairs.append(threading.Timer(failure.seconds, repair))
        self._repairs[-1].start()

    def await_repairs(self) -> None:
        for repair in self._repairs:
            repair.join()

    def await_sink(self, sink: str, ends: dict[str, int]) -> None:
        """Wait until the sink has seen each ring up to its end in `ends`."""
        shown = self.observed.shown
        self.until(
            lambda: all(
                shown[sink, ring] >= end for ring, end in ends.items() if ring in self.rings
            ),
            f"{sink} to see the last frames",
        )

    def until(self, condition: Callable[[], T | None], what: str) -> T:
        """Read the journals until `condition` returns something true, and return that.

        Raises `RunAborted` if a server exits by itself, or if the wait takes too long.
        """
        deadline = time.monotonic() + _SECONDS_AFTER_A_FAULT

        def holds() -> T | None:
            if self.observed.faults and time.monotonic() > deadline:
                raise RunAborted(f"waited in vain for {what}")
            self.collect()
            for host in self._hosts:
                if host.up and host.child.ended:
                    raise RunAborted(host.child.exit_message())
            return condition()

        return until(holds, what)

    def collect(self) -> None:
        """Read the journals' new records. A client that has failed is a fault, and is restarted."""
        for host in self._hosts:
            self._read(host.name, host.child)
        for role, child in list(self.clients.items()):
            ended = child.ended
            self._read(role, child)
            if not ended:
                continue
            if child.process.returncode or role not in self._stopping:
                self.observed.faults.append(f"a client failed: {child.exit_message()}")
            if role in self._stopping:
                del self.clients[role]
            else:
                self.launch(role)

    def _read(self, role: str, child: Child) -> None:
        for record in journal.parse(child.lines()):
            self.observed.add(role, record)
            self.working.add(role)

    def _spawn(self, role: str, *arguments: object) -> Child:
        child = Fork(self.folder / f"{role}-{self._launches[role]}", *arguments)
        self._launches[role] += 1
        self.cleanup.callback(child.kill)
        return child
