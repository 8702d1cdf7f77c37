"""Filling rings, and reaching into a stopped server's archive."""

import math

import lmdb
import numpy as np

import rbnb

# The number of the first ring that a test makes; the server's log and metrics come before it.
LAB = 3


def write(server, numbers, name="lab", every=1, **sizes):
    with rbnb.Source(name, server, **sizes) as source:
        for number in numbers:
            source.flush({"x": number}, time=number)
            if number % every == 0:
                source.sync()


def values(sink, name="lab/x"):
    return sink.request(name, last=math.inf)[name].values.tolist()


def records(server):
    """Return all keys and values in a stopped server's archive."""
    with lmdb.open(str(server.data), readonly=True) as archive, archive.begin() as transaction:
        return dict(transaction.cursor())


def overwrite(server, key, value):
    with lmdb.open(str(server.data)) as archive, archive.begin(write=True) as transaction:
        transaction.put(key, value)


def flip(server, key, *places):
    """Invert one bit at each place of a record, as a failing disk might."""
    record = bytearray(records(server)[key])
    for place in places:
        record[place] ^= 1
    overwrite(server, key, record)


def store_of(server):
    return server._server._hub.store


def compact(server, seal=True):
    """Do now what the server would do in the background."""
    store_of(server).compactor.catch_up(seal=seal)


def at(seconds):
    """Return times, given in seconds since 1970."""
    return np.asarray(seconds).astype("M8[s]")
