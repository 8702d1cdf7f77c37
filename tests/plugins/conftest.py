from contextlib import ExitStack

import numpy as np
import pytest

import rbnb
from rbnb.server.computed import reader
from tests.plugins.handlers import double


@pytest.fixture
def serve(server):
    """Starts a plugin, which the test's end stops at once."""
    with ExitStack() as stack:

        def serve(name, handler=None, **options):
            plugin = rbnb.Plugin(name, handler, **{"server": server} | options)
            stack.callback(plugin.close, 0)
            return plugin

        yield serve


@pytest.fixture
def lab(source):
    """Ten readings a second apart from time 100, and 50,000 samples at 1 kHz from time 100."""
    source.register("temp", unit="°C")
    source.flush({"temp": np.arange(10.0)}, times=100 + np.arange(10))
    source.flush({"mic": np.arange(50_000, dtype="int32")}, rate=1000, time=100)
    source.sync()
    return source


@pytest.fixture
def doubled(lab, serve):
    return serve("double", double)


@pytest.fixture
def small_parts(monkeypatch):
    """Chunks of 8 KiB from the ring, and parts of 4 KiB from a worker."""
    monkeypatch.setattr("rbnb.store.query.request.MAX_SHARE", 8 << 10)
    monkeypatch.setattr(reader, "MAX_SHARE", 0)
    monkeypatch.setattr(reader, "_MIN_PART_BYTES", 4 << 10)
