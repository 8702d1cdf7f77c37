"""Long columns are spelt in another way than short ones, and must read the same."""

import numpy as np
import pytest

from rbnb.formats.table_writers.cell_text import (
    concat_cells,
    format_numbers,
    format_times,
    to_bytes,
)


def texts(cells):
    return to_bytes(concat_cells(cells, b" ")).decode().split()


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8", "f4", "f8"])
def test_numbers_are_as_numpy_writes_them(dtype):
    random = np.random.default_rng(0)
    edges = [0.0, -0.0, 1, 1e-4, 1e6, 1e10, 1e16, np.nan, np.inf, -np.inf]
    values = np.frombuffer(random.bytes(10_000 * int(dtype[1])), dtype)
    if dtype.startswith("f"):
        usual = random.normal(size=5000) * 10.0 ** random.integers(-6, 12, 5000)
        values = np.concatenate([values, edges, usual, usual.round()], dtype=dtype)
    assert texts(format_numbers(values)) == values.astype(str).tolist()


def test_times_are_as_numpy_writes_them():
    times = np.sort(np.random.default_rng(0).integers(-9 * 10**18, 9 * 10**18, 1000))
    expected = np.datetime_as_string(times.view("M8[ns]"), timezone="UTC")
    assert texts(format_times(times)) == expected.tolist()
