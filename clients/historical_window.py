"""Fetch half a second of what waveform_source.py has stored, and find its pitch.

The server is $RBNB_SERVER, or else 127.0.0.1:3333.
"""

import sys
from contextlib import suppress

import numpy as np

import rbnb


def main() -> None:
    with rbnb.Sink() as sink:
        found = sink.channels("waveform/tone")
        if not found or found[0].oldest is None:
            sys.exit("There is no waveform/tone yet: run waveform_source.py first.")
        # Any time will do as the start, also a datetime or "2025-03-01T12:00:00Z".
        start = max(found[0].newest - np.timedelta64(2, "s"), found[0].oldest)
        # If the source has only just begun, `wait` lets the window fill.
        window = sink.request("waveform/tone", start=start, duration=0.5, wait=5)

    tone = window["waveform/tone"]
    spectrum = np.abs(np.fft.rfft(tone.values))
    pitch = spectrum.argmax() * tone.rate / len(tone)
    print(f"{len(tone)} samples from {tone.times[0]}Z to {tone.times[-1]}Z")
    print(f"The strongest frequency is {pitch:.0f} Hz.")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
