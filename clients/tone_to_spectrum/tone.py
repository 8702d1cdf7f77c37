"""A plain source: a tone on stdout, as raw int16 at 8 kHz, and at a sound card's pace."""

import argparse
import math
import struct
import sys
import time
from contextlib import suppress

RATE, CHUNK = 8000, 400

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--hertz", type=float, default=440)
parser.add_argument("--seconds", type=float, default=2)
options = parser.parse_args()

with suppress(KeyboardInterrupt):
    for first in range(0, round(options.seconds * RATE), CHUNK):
        phases = (2 * math.pi * options.hertz * n / RATE for n in range(first, first + CHUNK))
        samples = [round(10_000 * math.sin(phase)) for phase in phases]
        sys.stdout.buffer.write(struct.pack(f"<{CHUNK}h", *samples))
        sys.stdout.buffer.flush()
        time.sleep(CHUNK / RATE)
