import pytest

from tests.conftest import Restartable
from tests.mirror.mirrors import Mirrors


@pytest.fixture
def home(tmp_path):
    """The destination. `server` is the origin."""
    home = Restartable(tmp_path / "home")
    yield home
    home.stop()


@pytest.fixture
def mirror(server, home):
    mirrors = Mirrors(server, home)
    yield mirrors
    mirrors.stop()
