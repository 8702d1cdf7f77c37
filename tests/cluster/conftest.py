import pytest


@pytest.fixture
def server(cluster_server):
    """The first of two. `server.other` is the second, and `sink` is there."""
    return cluster_server
