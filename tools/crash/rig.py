"""The processes of a run. Each client reaches the server through a relay of its own."""

import signal
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import rbnb
from tools.children import PATIENCE_SECONDS, Child, Stuck
from tools.crash import journal
from tools.crash.evidence import SERVER, Evidence
from tools.crash.forks import Fork
from tools.crash.plan import CLIENTS, RESIZER, RESUMING, SINKS
from tools.crash.rings import RINGS
from tools.relay import Relay


class Rig:
    def __init__(self, folder: Path, seed: int, plant: str, evidence: Evidence) -> None:
        self._folder = folder
        self._seed = seed
        self._plant = plant
        self._evidence = evidence
        self._launches = Counter[str]()
        self._origin = ""  # the position at which every ring is empty
        self._address = ""
        self._stopping: set[str] = set()
        self._cleanup = ExitStack()
        self.clients: dict[str, Child] = {}
        self.working: set[str] = set()  # the clients whose present process has written a record
        self.recovered: dict[str, int] = {}  # each ring's end when the server started
        self.relays = {role: self._cleanup.enter_context(Relay(self)) for role in CLIENTS}
        self.server = self._standby = self._prepare_server()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def address(self) -> str:
        """Empty unless clients may connect: a dead server's port may be someone else's by now."""
        server, address = self.server, self._address
        return "" if server.ended else address

    def start_server(self) -> None:
        self._address = ""
        self.server = self._standby
        self.server.order("start")
        self._standby = self._prepare_server()

    def create_rings(self) -> None:
        address = self.server.served_address()
        for ring, shape in RINGS.items():
            rbnb.Source(ring, address, archive=shape.archive, cache=shape.cache).close()
        with rbnb.Sink(address) as sink, sink.subscribe("**") as stream:
            self._origin = self._evidence.position = stream.position

    def admit_clients(self) -> None:
        """Look at what a new server has recovered, and only then let the clients reach it."""
        address = self.server.served_address()
        self.collect()
        with rbnb.Sink(address) as sink:
            ends = {info.name: info.frames.stop for info in sink.sources(timeout=PATIENCE_SECONDS)}
        for ring in RINGS:
            self.recovered[ring] = ends.get(ring, 0)
            self._evidence.check_recovery(ring, self.recovered[ring])
        self._address = address

    def kill_server(self) -> None:
        self.server.kill()
        self._read(SERVER, self.server)
        if self.server.process.returncode != -signal.SIGKILL:
            raise Stuck(self.server.obituary())
        if "Traceback" in self.server.log.read_text(errors="replace"):
            self._evidence.faults.append(f"the server logged an exception: {self.server.log.name}")

    def launch(self, role: str) -> None:
        """Start a client, after killing the one that has its role."""
        relay = self.relays[role]
        if old := self.clients.get(role):
            old.kill()
            self._read(role, old)
            # What it sent last arrives now. Later, its takeover could displace its successor.
            relay.resume()
        self.working.discard(role)
        if role in SINKS:
            position = self._evidence.position if role == RESUMING else self._origin
            arguments: list[object] = ["tools.crash.sink", relay.address, role, position]
        elif role == RESIZER:
            arguments = ["tools.crash.resizer", relay.address, self._seed]
        else:
            incarnation = self._launches[role]
            arguments = ["tools.crash.source", relay.address, self._seed, role, incarnation]
        self.clients[role] = self._spawn(role, *arguments)

    def stop(self, role: str) -> None:
        """A source or the resizer finishes its work and ends. A sink stops being slow."""
        self._stopping.add(role)
        self.clients[role].order("stop")

    def collect(self) -> None:
        """Read the journals. A client that has failed is a fault, and is replaced."""
        self._read(SERVER, self.server)
        for role, child in list(self.clients.items()):
            ended = child.ended
            self._read(role, child)
            if not ended:
                continue
            if child.process.returncode or role not in self._stopping:
                self._evidence.faults.append(f"a client failed: {child.obituary()}")
            if role in self._stopping:
                del self.clients[role]
            else:
                self.launch(role)

    def _read(self, role: str, child: Child) -> None:
        for record in journal.parse(child.lines()):
            self._evidence.add(role, record)
            self.working.add(role)

    def _prepare_server(self) -> Child:
        return self._spawn(SERVER, "tools.crash.server", self._folder / "data", self._plant)

    def _spawn(self, role: str, *arguments: object) -> Child:
        child = Fork(self._folder / f"{role}-{self._launches[role]}", *arguments)
        self._launches[role] += 1
        self._cleanup.callback(child.kill)
        return child
