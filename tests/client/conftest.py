"""Each test that has a server runs twice: on one, and on a cluster with its sink on another.

A test of what the client decides by itself asks for "alone" only.
"""

import pytest

from rbnb.client.source import closer


@pytest.fixture(params=["alone", "cluster"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder for a spool. It also makes `close` give up sooner on a server that is away."""
    monkeypatch.setattr(closer, "_SHORT_WAIT_SECONDS", 0.2)
    return tmp_path / "spool"
