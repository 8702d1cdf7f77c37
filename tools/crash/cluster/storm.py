"""Carries out a cluster's plan, and then reads the history from every server."""

import shutil
import signal
import time
from functools import partial
from pathlib import Path

import rbnb
from rbnb.client.admin import get_status
from rbnb.config.links import ClusterConfig
from tools.children import PATIENCE_SECONDS
from tools.crash.audit import audit
from tools.crash.cluster.plan import (
    BEFORE_LOGGING,
    NEWCOMER,
    RINGS,
    SERVERS,
    SINKS,
    Kind,
    Round,
    Span,
    audit_of,
)
from tools.crash.crew import Crew
from tools.crash.evidence import Evidence
from tools.crash.host import Host
from tools.crash.journal import Trapped
from tools.crash.plan import RESUMING, Moment
from tools.crash.rings import LUMPY
from tools.nats_nodes import Node, Nodes


class ClusterStorm(Crew):
    def __init__(self, folder: Path, seed: int, plant: str, evidence: Evidence) -> None:
        super().__init__(folder, seed, RINGS, evidence)
        self.spans: list[Span] = []
        self.purged = 0  # the messages that the lumpy ring's log has lost in the end
        self._nats = self.cleanup.enter_context(Nodes(folder))
        *self._servers, self._newcomer = (
            self.add_host(name, "tools.crash.cluster.server", self._nats.urls, plant)
            for name in (*SERVERS, NEWCOMER)
        )
        # A relay keeps its address, where a server gets a new one with each start.
        self._addresses = ",".join(self.add_relay(host).address for host in self._servers)
        self._ring_ids: dict[str, str] = {}
        for ring in RINGS:
            self.add_source(ring, self._addresses)
        for sink in SINKS:
            self.add_sink(sink, self._addresses)

    def run(self, plan: list[Round]) -> None:
        self._nats.wait()
        for host in self._servers:
            host.start()
        for host in self._servers:
            host.admit()
        self.create_rings(self._addresses)
        self.note_start(self._addresses)
        with rbnb.Sink(self._addresses) as sink:
            infos = sink.sources(timeout=PATIENCE_SECONDS)
        self._ring_ids = {info.name: info.ring_id for info in infos}
        for role in (*RINGS, *SINKS):
            self.launch(role)
        self._await_acks()
        for round_ in plan:
            self._play(round_)
        self._settle()
        self._inspect()

    def _play(self, round_: Round) -> None:
        time.sleep(round_.pause)
        began = time.monotonic()
        if round_.kind is Kind.LEADER:
            self._kill_leader(round_)
        elif round_.kind in (Kind.PAUSE, Kind.TAKEOVER):
            self._pause_writer(round_)
        else:
            self._kill_writer(round_)
        self._await_acks()
        self.spans.append(Span(round_, began, time.monotonic()))
        self.evidence.kills[round_.kind] += 1
        self.launch(RESUMING)  # from its position, at whichever server it finds

    def _kill_writer(self, round_: Round) -> None:
        host = self._writer(round_.ring)
        self.kill(host, round_.moment)
        self._await_acks()
        if round_.kind is Kind.WIPE:
            shutil.rmtree(self.folder / host.name)
        host.start()
        host.admit()

    def _kill_leader(self, round_: Round) -> None:
        node = self._leader(round_.ring)
        node.kill()
        self._await_acks()
        node.start()
        self._nats.wait()

    def _pause_writer(self, round_: Round) -> None:
        host = self._writer(round_.ring)
        if round_.moment is Moment.RANDOM:
            host.child.process.send_signal(signal.SIGSTOP)
        else:
            records = self.evidence.journals.setdefault(host.name, [])
            before, trapped = len(records), Trapped(BEFORE_LOGGING)
            host.child.order(f"{BEFORE_LOGGING} {round_.ring}")
            self.until(lambda: trapped in records[before:], f"{host.name} to pause")
        if round_.kind is Kind.TAKEOVER:
            self.launch(round_.ring)
        self._await_acks()
        host.child.process.send_signal(signal.SIGCONT)
        get_status(host.address)  # it runs again

    def _await_acks(self) -> None:
        """In every ring, for a frame that has yet to be flushed."""
        self.collect()
        acknowledged, flushed = self.evidence.acknowledged, self.evidence.flushed.copy()

        def has_gone_on(ring: str) -> bool:
            return acknowledged[ring] > flushed[ring]

        for ring in RINGS:
            self.until(partial(has_gone_on, ring), f"an acknowledgement in {ring!r}")

    def _writer(self, ring: str) -> Host:
        """A server that was paused may take a moment to see that its source has left."""

        def writes(host: Host) -> bool:
            clients = get_status(host.address).clients
            return any(each.role == "source" and ring in each.sources for each in clients)

        def only() -> Host | None:
            found = [*filter(writes, self._servers)]
            return found[0] if len(found) == 1 else None

        return self.until(only, f"one server to write {ring!r}")

    def _leader(self, ring: str) -> Node:
        stream = self._stream(ring)
        return self.until(lambda: self._nats.leaders().get(stream), f"a leader for {ring!r}")

    def _stream(self, ring: str) -> str:
        return f"{ClusterConfig().name}-{self._ring_ids[ring]}"

    def _count_purged(self) -> int:
        stream = self._leader(LUMPY).streams().get(self._stream(LUMPY))
        self.purged = stream["state"]["first_seq"] - 1 if stream else 0
        return self.purged

    def _settle(self) -> None:
        self.until(self._count_purged, "a log to be purged")
        for ring in RINGS:
            self.stop(ring)
        self.until(lambda: self.clients.keys() <= {*SINKS}, "the sources to close")
        ends = self._servers[0].ends()
        for sink in SINKS:
            self.await_sink(sink, ends)
            self.dismiss(sink)

    def _inspect(self) -> None:
        """The newcomer is alone, so that it cannot pass a question on to another server."""
        for host in self._servers:
            audit(host.address, self.evidence, audit_of(host.name))
        for host in self._servers:
            self.kill(host)
        self._newcomer.start()
        self._newcomer.admit()
        audit(self._newcomer.address, self.evidence)
        self.kill(self._newcomer)
