"""The fixture `clocks`, which replaces the clocks of sources and servers with simulated ones."""

import time

import pytest

from rbnb.client.source import source, waiter
from rbnb.client.source.queue import sessions
from rbnb.client.source.sender import uplink
from rbnb.client.source.timing import clock
from rbnb.system import clocks as system
from rbnb.wire.batching import StreamBatching

S, MS = 10**9, 10**6
MINUTE, HOUR, DAY = 60 * S, 3600 * S, 86_400 * S
YEAR = 365 * DAY
T0 = 1_900_000_000 * S


class Clocks:
    """Simulated clocks. The true time is `now`, and stands still until a test moves it.

    `source_error` and `server_error` are how far each wall clock is ahead of the true time.
    """

    def __init__(self, monkeypatch):
        self.now = T0
        self.source_error = self.server_error = 0
        self.source_synchronised = self.server_synchronised = True
        self._booted = self._server_booted = T0 - HOUR
        monkeypatch.setattr(clock, "time_ns", lambda: self.now + self.source_error)
        monkeypatch.setattr(time, "time_ns", lambda: self.now + self.server_error)
        monkeypatch.setattr(system, "steady_ns", lambda: self.now - self._server_booted)
        monkeypatch.setattr(system, "_boot_or_process", lambda: str(self._server_booted))
        monkeypatch.setattr(sessions, "boot_id", lambda: str(self._booted))
        for module in (clock, sessions, source, uplink, waiter):
            monkeypatch.setattr(module, "steady_ns", self.steady)
        for module in (clock, sessions):
            monkeypatch.setattr(module, "is_synchronised", lambda: self.source_synchronised)
        monkeypatch.setattr(system, "is_synchronised", lambda: self.server_synchronised)
        # Sources of earlier tests could cause a batching pause, which never ends while time stands
        # still.
        monkeypatch.setattr(StreamBatching, "pause", lambda self, stream: 0)

    def steady(self):
        return self.now - self._booted

    def tick(self, length=S):
        self.now += length
        return self.now

    def reboot_source(self):
        self._booted = self.now - S

    def reboot_server(self):
        self._server_booted = self.now - S


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)
