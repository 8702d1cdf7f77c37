"""Measures how the server is doing, for `rbnb status` and for the source `_metrics`."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import rbnb
from rbnb.model.names import is_servers_own
from rbnb.model.patterns import Selection
from rbnb.model.rights import Caller
from rbnb.server.handlers.follower import RingFollower
from rbnb.server.handlers.subscriber import age_of_frame
from rbnb.server.hub import Hub
from rbnb.server.mirroring.destination import mark_of
from rbnb.server.rpc.call import ServerCall
from rbnb.server.rpc.quotas import ReplyTotals
from rbnb.store import Forecast, Ring, Snapshot, forecast_ring, seconds_until_full
from rbnb.system.clocks import read_clocks
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import clock_fields, encode_limits

METRIC_UNITS = {
    "frames_in": "1/s",
    "bytes_in": "B/s",
    "bytes_out": "B/s",
    "sources": None,
    "sinks": None,
    "rings_refused": None,
    "cache": "B",
    "archive": "B",
    "room": "B",
}

_RATE_HISTORY = 5  # the status's rates are averaged over this many measurements
_SOURCES_SHOWN = 10  # for each client
_RINGS_PER_STEP = 100  # that are forecast from one snapshot


class _Counters(NamedTuple):
    """The server's running totals at one moment. Rates are the differences of two of these."""

    time: float
    totals: dict[str, tuple[int, int]]  # by ring id: its frames and bytes so far
    sent_bytes: int

    def rates_since(self, earlier: "_Counters", ring: Ring) -> tuple[float, float]:
        """Return a ring's frames and bytes per second since the earlier counters."""
        now, then = self.totals[ring.id], earlier.totals.get(ring.id, (0, 0))
        seconds = max(self.time - earlier.time, 0.1)
        return (now[0] - then[0]) / seconds, (now[1] - then[1]) / seconds


class Condition(NamedTuple):
    """One line of the status about a mirror, a route, the cluster, a trigger or the jobs."""

    text: str
    healthy: bool


class StatusReporter:
    """Answers GetStatus, and measures the metrics.

    Other parts of the server add lines to the status through `conditions` and `problems`.
    """

    def __init__(self, hub: Hub, calls: Collection[ServerCall], reply_totals: ReplyTotals) -> None:
        self._hub = hub
        self._calls = calls
        self._reply_totals = reply_totals
        # These are shown only to a caller who oversees the whole server.
        self.conditions: list[Callable[[], Iterable[Condition]]] = []
        # Each of these is given the caller, and returns the problems that this caller may see.
        self.problems: list[Callable[[Caller], Iterable[str]]] = []
        self._started = read_clocks().steady
        self._history = deque([self._read()], _RATE_HISTORY)

    def measure(self) -> dict[str, float]:
        """Return the metrics. Rates are since the previous call, which was about a second ago."""
        hub, now, last = self._hub, self._read(), self._history[-1]
        self._history.append(now)
        user_rings = [ring for name, ring in hub.rings.items() if not is_servers_own(name)]
        rates = [now.rates_since(last, ring) for ring in user_rings]
        stored = hub.store.status()
        return {
            "frames_in": sum(frames for frames, _ in rates),
            "bytes_in": sum(nbytes for _, nbytes in rates),
            "bytes_out": (now.sent_bytes - last.sent_bytes) / max(now.time - last.time, 0.1),
            "sources": sum(isinstance(call.subject, str) for call in self._calls),
            "sinks": sum(isinstance(call.subject, RingFollower) for call in self._calls),
            "rings_refused": sum(not is_servers_own(name) for name in stored.refused),
            "cache": hub.rings.cached_bytes,
            "archive": stored.disk.used,
            "room": stored.disk.room,
        }

    async def report(self, call: ServerCall, request: object, selection: Selection) -> None:
        """Handle GetStatus. The caller sees only the rings and clients that its rights cover."""
        hub, now, rings = self._hub, self._read(), self._hub.rings
        rates = {name: now.rates_since(self._history[0], ring) for name, ring in rings.items()}
        forecasts = await self._forecasts(rates)
        stored = hub.store.status()
        status = pb.Status(
            version=rbnb.__version__,
            started=time.time_ns() - (read_clocks().steady - self._started),
            **clock_fields(hub.clock.read()),
            file_bytes=stored.disk.file,
            used_bytes=stored.disk.used,
            room_bytes=stored.disk.room,
            seconds_until_full=seconds_until_full(stored.disk.room, forecasts.values()),
            default_max_bytes=stored.default_max_bytes,
            cache_bytes=hub.rings.cached_bytes,
            memory_bytes=stored.memory_bytes,
            problems=[
                f"ring {name!r} had frames refused: {why}"
                for name, why in stored.refused.items()
                if selection.reaches(name)
            ],
        )
        status.problems.extend(
            each.clocks.describe(each.subject)
            for each in self._calls
            if each.clocks and each.subject and selection.reaches(each.subject)
        )
        status.problems.extend(each for ask in self.problems for each in ask(call.caller))
        if call.caller.oversees_all:
            status.problems.extend(stored.problems)
            for text, healthy in (each for ask in self.conditions for each in ask()):
                (status.links if healthy else status.problems).append(text)
        mirrored = {each.subject for each in self._calls if each.is_mirror}
        for name in sorted(filter(selection.reaches, rings)):
            ring, (frames, nbytes) = rings[name], rates[name]
            mark = mark_of(ring)
            status.rings.add(
                name=name,
                limits=encode_limits(ring.limits),
                frames=ring.end - ring.first,
                sample_bytes=ring.sample_bytes,
                time_bytes=ring.time_bytes,
                disk_bytes=ring.disk_bytes,
                repeats=ring.repeats,
                holds_seconds=forecasts.get(name, Forecast()).holds,
                frames_per_second=frames,
                bytes_per_second=nbytes,
                mark=mark,
                mirror_connected=bool(mark) and name in mirrored,
            )
        for other in [each for each in self._calls if each.subject]:
            client = await self._describe(other, selection)
            if client.sources or call.caller.oversees_all or other.caller is call.caller:
                status.clients.append(client)
        await call.send(status)

    async def _forecasts(self, rates: Mapping[str, tuple[float, float]]) -> dict[str, Forecast]:
        """Estimate for each ring how much time it will hold, and how it will grow."""

        def work(names: Sequence[str], snapshot: Snapshot) -> dict[str, Forecast]:
            now, rings = read_clocks(), snapshot.rings
            return {
                name: forecast_ring(rings[name], oldest, now, rates[name][0])
                for name in names
                if name in rings
                and (oldest := next(snapshot.headers(name), None))
                and oldest.tracks
            }

        names, found = list(rates), dict[str, Forecast]()
        for start in range(0, len(names), _RINGS_PER_STEP):
            some = names[start : start + _RINGS_PER_STEP]
            found |= await self._hub.read(partial(work, some), len(some))
        return found

    async def _describe(self, call: ServerCall, selection: Selection) -> pb.ClientStatus:
        """Describe a source's or a sink's call, naming only the sources in the selection."""
        subject = call.subject
        client = pb.ClientStatus(address=call.peer, token_name=call.caller.name, since=call.since)
        if isinstance(subject, RingFollower):
            rings = [ring for ring in subject.reached_rings() if selection.reaches(ring.name)]
            unread = {ring.name: subject.unread(ring) for ring in rings}
            names = sorted(unread, key=lambda name: (-len(unread[name]), name))
            client.role, client.lag_frames = subject.role, sum(map(len, unread.values()))
            firsts = {name: unread[name].start for name in names[:_SOURCES_SHOWN] if unread[name]}
            client.lag = await self._hub.read(partial(_longest_wait, firsts), len(firsts))
        else:
            client.role = "source"
            names = [subject] if subject and selection.reaches(subject) else []
        client.sources.extend(names[:_SOURCES_SHOWN])
        client.source_count = len(names)
        return client

    def _read(self) -> _Counters:
        totals = {ring.id: (ring.end, ring.received_bytes) for ring in self._hub.rings.values()}
        return _Counters(time.monotonic(), totals, self._reply_totals.sent_bytes)


def _longest_wait(frames: dict[str, int], snapshot: Snapshot) -> int:
    """Return the age of the oldest of these frames, which are given by source."""
    held = (name for name in frames if name in snapshot.rings)
    return max((age_of_frame(frames[name], snapshot.view(name)) for name in held), default=0)
