"""Reads all that a ring holds of one channel."""

import math


def stored(sink, name="lab/x"):
    return sink.request(name, last=math.inf)[name]


def values(sink, name="lab/x"):
    return stored(sink, name).values.tolist()
