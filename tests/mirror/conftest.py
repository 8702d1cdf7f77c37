from contextlib import contextmanager

import pytest

import rbnb
from tests.conftest import Restartable
from tests.mirror.mirrors import Mirrors


@pytest.fixture
def home(tmp_path):
    """The destination. `server` is the origin."""
    home = Restartable(tmp_path / "home")
    yield home
    home.stop()


@pytest.fixture
def home_admin(home):
    with rbnb.Admin(home) as admin:
        yield admin


@pytest.fixture
def mirror(server, home):
    with Mirrors(server, home) as mirrors:
        yield mirrors


@pytest.fixture(params=["running", "stopped"])
def meanwhile(request, mirror):
    """A context for changes at the origin, which the mirror sees live or only after a restart."""

    @contextmanager
    def meanwhile(*patterns, **options):
        if request.param == "stopped":
            mirror.stop()
        yield
        if request.param == "stopped":
            mirror(*patterns, **options)

    return meanwhile
