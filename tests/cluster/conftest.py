import pytest


@pytest.fixture
def server(cluster_server):
    """The first of a cluster's two servers. The `sink` fixture reads from `server.other`."""
    return cluster_server
