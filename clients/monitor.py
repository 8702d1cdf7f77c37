"""A level meter for waveform_source.py. It is slower than its source, yet stays current.

The server is $RBNB_SERVER, or else 127.0.0.1:3333. Ctrl-C ends it.
"""

import time
from contextlib import suppress

import numpy as np

import rbnb


def main() -> None:
    with rbnb.Sink() as sink, sink.monitor("waveform/tone", max_lag=0.1) as stream:
        for frame in stream:
            tone = frame["waveform/tone"]
            level = np.sqrt(np.mean(tone.values**2))
            print(f"{tone.times[-1]}Z {level:.3f} {tone.unit} rms, {stream.skipped} frames skipped")
            time.sleep(0.2)  # stands for slow work, such as drawing


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
