import math
import sys
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import pytest

import rbnb
from rbnb.cli import push as command
from rbnb.cli.lookups import channels_of
from rbnb.devices.lines.fixed_rate import FixedRateWriter
from rbnb.devices.lines.format_finder import FormatFinder
from rbnb.devices.lines.pusher import Pusher
from rbnb.devices.readings.tally import Tally
from rbnb.devices.readings.time_field import TimeFieldReader
from rbnb.devices.readings.writer import ReadingWriter

_sources = (f"lab{number}" for number in count())


class Pushed(NamedTuple):
    series: dict
    counts: dict
    said: str

    @property
    def values(self):
        return {name: each.values.tolist() for name, each in self.series.items()}


@pytest.fixture(scope="session")
def shared_server():
    with rbnb.Server() as server, rbnb.Sink(server) as sink:
        yield server, sink


@pytest.fixture
def push(shared_server):
    """Pushes bytes and events into a new ring. A number among them is seconds that pass."""
    server, sink = shared_server

    def push(*script, source=None, kind=None, columns=None, field=None, zone=None, rate=None):
        tally = Tally((said := []).append)
        with rbnb.Source(source or next(_sources), server, archive=0) as writer:
            readings = ReadingWriter(writer, channels_of(writer.name, server), tally, lambda: False)
            clock = [readings.now() - 10**12]
            readings.now = lambda: clock[0]

            def arrivals():
                for each in script:
                    if isinstance(each, int | float):
                        clock[0] += int(each * 1e9)
                    else:
                        yield each

            timing = TimeFieldReader(tally, field, zone)
            if rate:
                timing = FixedRateWriter(readings, tally, rate, None, live=True)
            Pusher(readings, tally, FormatFinder(kind, columns), timing).run(arrivals())
        window = sink.request(f"{writer.name}/**", reference="oldest", duration=math.inf)
        series = {name.partition("/")[2]: each for name, each in window.items()}
        return Pushed(series, dict(tally.counts), "\n".join(said))

    return push


@pytest.fixture
def push_file(cli, tmp_path, monkeypatch):
    def push_file(data, *arguments, **how):
        (tmp_path / "lines").write_bytes(data)
        with (tmp_path / "lines").open() as file:
            monkeypatch.setattr(command, "sys", SimpleNamespace(stdin=file, exit=sys.exit))
            return cli("push", "--source", "lab", *arguments, **how)

    return push_file
