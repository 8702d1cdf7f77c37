"""Push a 440 Hz tone, sampled at 48 kHz, to the channel `waveform/tone`, until Ctrl-C.

The server is $RBNB_SERVER, or else 127.0.0.1:3333.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

import rbnb

RATE = 48_000
BUFFER = 2_400


def buffers() -> Iterator[NDArray[np.float32]]:
    """Put your device here. Like a driver, this waits until each buffer is full."""
    began = time.monotonic()
    for first in itertools.count(step=BUFFER):
        time.sleep(max(began + (first + BUFFER) / RATE - time.monotonic(), 0))
        seconds = np.arange(first, first + BUFFER) / RATE
        yield np.sin(2 * np.pi * 440 * seconds).astype(np.float32)


def main() -> None:
    with rbnb.Source("waveform", max_age="10min") as source:
        source.register("tone", unit="V")
        for samples in buffers():
            source.flush({"tone": samples}, rate=RATE)  # each buffer continues the one before


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
