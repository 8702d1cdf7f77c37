"""A plain sink: reads a spectrum from each line, and prints where it peaks."""

import argparse
import sys

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--hertz-per-bin", type=float, required=True)
options = parser.parse_args()

for line in sys.stdin:
    levels = [float(word) for word in line.split()]
    print(f"{levels.index(max(levels)) * options.hertz_per_bin:g} Hz", flush=True)
