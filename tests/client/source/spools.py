"""What the tests of the spool share."""

import sqlite3
from contextlib import closing

import pytest

import rbnb

alone = pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client decides it


def send(server, folder, **options):
    """Open a source on the spool, and let it send what is there, without flushing anything."""
    with rbnb.Source("lab", server, spool=folder, **options) as lab:
        lab.sync()


def rows(folder):
    with closing(sqlite3.connect(folder / "spool.sqlite")) as database:
        return database.execute("SELECT count(*) FROM batches").fetchone()[0]
