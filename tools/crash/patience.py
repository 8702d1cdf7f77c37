"""Calls that a client repeats until the server is back."""

import time
from collections.abc import Callable
from typing import TypeVar

import rbnb

T = TypeVar("T")


def patiently(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except rbnb.Unavailable:
            time.sleep(0.05)


def held(sink: rbnb.Sink, ring: str) -> range:
    return patiently(lambda: sink.sources(ring))[0].frames
