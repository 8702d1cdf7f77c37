"""The crew of a run with one server. Each client reaches that through a relay of its own."""

from pathlib import Path

from rbnb.system.clocks import steady_ns
from tools.crash.crew import Crew
from tools.crash.evidence import SERVER, Evidence
from tools.crash.plan import CLIENTS, RESIZER, SINKS
from tools.crash.plants import PLANTS
from tools.crash.rings import RINGS


class Rig(Crew):
    def __init__(self, folder: Path, seed: int, plant: str, evidence: Evidence) -> None:
        super().__init__(folder, seed, [*RINGS], evidence)
        self.recovered: dict[str, int] = {}  # each ring's end when the server started
        in_server, in_sources = (plant, "") if plant in PLANTS else ("", plant)
        self.server = self.add_host(SERVER, "tools.crash.server", in_server)
        self.relays = {role: self.add_relay(self.server) for role in CLIENTS}
        for ring in RINGS:
            self.add_source(ring, self.relays[ring].address, in_sources)
        for sink in SINKS:
            self.add_sink(sink, self.relays[sink].address)
        self.add_client(RESIZER, "tools.crash.resizer", self.relays[RESIZER].address, seed)

    def admit_clients(self) -> None:
        """Look at what a new server has recovered, and only then let the clients reach it."""
        ends = self.server.ends()
        self.collect()
        for ring in RINGS:
            self.recovered[ring] = ends.get(ring, 0)
            self.evidence.check_recovery(ring, self.recovered[ring])
        self.server.admit()

    def restart(self, ring: str, *, reboot: bool) -> None:
        """Kill a spooled source, and return once the next is at work."""
        self.dismiss(ring)
        if reboot:
            self.boots[ring] = steady_ns()
        self.launch(ring)
        self.until(lambda: ring in self.working, f"{ring} to be at work")

    def dismiss(self, role: str) -> None:
        super().dismiss(role)
        # What it sent last arrives now. Later, its takeover could displace its successor.
        self.relays[role].resume()
