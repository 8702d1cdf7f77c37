import pytest

from rbnb.cluster import log_trimmer


@pytest.fixture
def server(cluster_server):
    """The first of a cluster's two servers. The `sink` fixture reads from `server.other`."""
    return cluster_server


@pytest.fixture
def eager_purges(monkeypatch):
    monkeypatch.setattr(log_trimmer, "MIN_BYTES", 1)
    monkeypatch.setattr(log_trimmer, "PERIOD_SECONDS", 0.01)
    monkeypatch.setattr(log_trimmer, "checkpoint_interval_bytes", lambda *sizes: 1)
