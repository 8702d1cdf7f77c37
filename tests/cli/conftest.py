"""Fixtures for the tests of imports that merge into a ring."""

import pytest

from rbnb.formats.tables.text.delimited import DelimitedTable


@pytest.fixture
def bring(cli):
    return lambda *arguments, **how: cli("import", *arguments, "--source", "lab", **how)


@pytest.fixture(params=["one frame", "short frames"])
def frames(request, monkeypatch):
    """Read tables whole, or about two rows at a time. Both must give the same."""
    if request.param == "short frames":
        monkeypatch.setattr(DelimitedTable, "_chunk_size", lambda table: 20)
