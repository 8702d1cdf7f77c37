"""Repeats a client's call until the server is back."""

import time
from collections.abc import Callable
from typing import TypeVar

import rbnb

T = TypeVar("T")


def retry_until_available(call: Callable[[], T]) -> T:
    while True:
        try:
            return call()
        except rbnb.Unavailable:
            time.sleep(0.05)


def held_frames(sink: rbnb.Sink, ring: str) -> range:
    """Return the numbers of the frames that the ring holds now."""
    return retry_until_available(lambda: sink.sources(ring))[0].frames
