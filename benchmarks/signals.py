"""Made-up measurements that compress about as well as real ones."""

import numpy as np

from benchmarks.archives import START


def logger_table(rows):
    """Return the times and the 48 columns of a weather station that logs every ten minutes.

    Each column has a daily cycle, a drift and noise, rounded to the digits that a logger keeps.
    Some are constant, and some sensors are not connected.
    """
    dice, day = np.random.default_rng(0), np.sin(np.arange(rows) * 2 * np.pi / 144)
    columns = {}
    for number in range(48):
        digits, noise = number % 3 + 1, [0.2, 0.5, 0.1][number % 3]
        drift = _band(dice.normal(0, noise, rows), 1000)
        values = np.round(20 + 5 * day + drift + dice.normal(0, noise, rows), digits)
        columns[f"c{number}"] = {0: np.full(rows, 12.0), 1: np.full(rows, np.nan)}.get(
            number % 12, values
        )
    return np.datetime64(START, "s") - 600 * np.arange(rows)[::-1], columns


def seismic(count):
    """Return int32 counts whose differences take about a byte, as a quiet station's do."""
    return _band(np.random.default_rng(0).normal(0, 57, count), 200).astype(np.int32)


def _band(steps, memory):
    """Return a random walk that forgets its steps after `memory` of them."""
    walk = steps.cumsum()
    walk[memory:] -= walk[:-memory].copy()
    return walk / np.sqrt(2)
