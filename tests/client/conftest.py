"""Each test that has a server runs twice: on one, and on a cluster with its sink on another.

A test of what the client decides by itself asks for "alone" only.
"""

import pytest


@pytest.fixture(params=["alone", "cluster"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")
