"""What the page is told of channels that have gone."""

import pytest

import rbnb
from rbnb.model.rights import Caller
from rbnb.web.fates import fate_of


@pytest.fixture
def admin(server, web):
    web.post("/api/data/lab", {"a": 1, "b": 2})
    with rbnb.Admin(server) as admin:
        yield admin


def test_only_the_last_use_of_a_name_counts(web, admin):
    admin.rename("lab/a", "lab/c")
    web.post("/api/data/lab", {"a": 3})
    admin.drop("lab/a")
    admin.rename("lab/c", "lab/d")
    names = "&".join(f"channel={name}" for name in ("lab/a", "lab/c", "lab/b", "lab/z", "no/z"))
    assert web.get(f"/page/fates?{names}").json == ["", "lab/d", None, None, None]


def test_it_takes_the_right_to_read_both_names(server, admin):
    admin.rename("lab", "vault")
    rings = server._server._service.hub.rings
    for sources, fate in (["lab"], None), (["vault"], None), (["lab", "vault"], "vault/a"):
        assert fate_of("lab/a", rings, Caller("reader", {"read": sources})) == fate
