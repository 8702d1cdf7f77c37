"""An import takes its channel's type, and compares values as the server does."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from tests.cli.cards import EPOCH, held, plain, send, window, write


class TestChannelsType:
    @pytest.mark.parametrize(
        ("dtype", "cells"),
        [
            (
                "float32",
                ["21.3", "-0.1", "21.299999237060547", "21.2999992", "1e-7", "3.4028235e38"],
            ),
            ("float32", ["21.300000", "21.299999", "16777216", "inf", "3.4028235e38", "NaN"]),
            ("float32", ["1", "2", "100000000000000000"]),
            ("float16", ["21.3", "0.1", "65504"]),
            ("float64", ["1", "2", str(2**60)]),
            ("int16", ["-32768", "32767", "5.0", "1e3"]),
            ("uint8", ["0", "255", "7"]),
            ("int64", ["1.0", "2.0", "3"]),
            ("int64", ["1", str(2**63 - 1), "-3"]),
            ("uint64", ["1", str(2**53 + 1), "3"]),
        ],
    )
    def test_numbers_fill_a_hole_in_it(self, bring, source, sink, frames, dtype, cells):
        values = np.array([*map(Decimal, cells)]).astype(dtype)
        source.flush({"a": values[[0, -1]]}, times=[EPOCH, EPOCH + len(cells) - 1])
        source.sync()
        write("card.csv", enumerate(cells))
        assert f"{len(cells) - 2} new, 2 in the ring already" in bring("card.csv").out
        assert f"0 new, {len(cells)} in" in bring("card.csv").out
        np.testing.assert_array_equal(window(sink).values, values, strict=True)

    @pytest.mark.parametrize(
        ("dtype", "cell"),
        [
            *(("float32", each) for each in ["21.3000001", "16777217", "1e+39", "1e-50"]),
            *(("int16", each) for each in ["1.5", "32768", "nan", "inf"]),
            ("float16", "21.31234"),
            ("float64", str(2**53 + 1)),
            ("uint8", "-1"),
            ("uint64", "-1"),
            ("int64", str(2**63)),
        ],
    )
    def test_one_that_it_would_change_is_refused(self, bring, source, sink, frames, dtype, cell):
        source.flush({"a": np.zeros((), dtype)}, time=EPOCH)
        source.sync()
        write("card.csv", [(1, 1, 0), (2, "", 0), (3, cell, 0)], "a,b")
        assert (
            f"line 4: lab/a has dtype {dtype}, which cannot hold {cell}" in bring("card.csv").error
        )
        assert held(sink) == plain(0)

    def test_a_whole_number_that_was_rounded_in_reading_is_refused(self, bring, source):
        source.flush({"a": np.int64(0)}, time=EPOCH)
        source.sync()
        write("card.csv", [(1, f"{2**53 + 1}.0")])
        assert "cannot hold" in bring("card.csv").error

    def test_arrays_follow_it_too(self, bring, source, sink):
        source.flush({"a": np.float32([0.1, 0.2])}, time=EPOCH)
        source.sync()
        rows = f'{{"time":{EPOCH},"a":[0.1,0.2]}}\n{{"time":{EPOCH + 1},"a":[0.3,%s]}}\n'
        Path("card.jsonl").write_text(rows % "0.123456789012")
        assert "line 2: lab/a has dtype float32" in bring("card.jsonl").error
        Path("card.jsonl").write_text(rows % "0.4")
        assert "1 new, 1 in" in bring("card.jsonl").out
        np.testing.assert_array_equal(window(sink).values, np.float32([[0.1, 0.2], [0.3, 0.4]]))


class TestValuesAreComparedAsTheServerDoes:
    def test_a_zero_has_its_sign(self, bring, source, sink):
        send(source, [0, 1])
        write("card.csv", [(0, "-0.0"), 1])
        assert "has 0.0 at" in bring("card.csv").error
        assert "1 new, 1 in" in bring("card.csv", "--replace").out
        assert np.signbit(window(sink).values).tolist() == [True, False]

    def test_wherever_it_stands_in_the_file(self, bring, sink, frames):
        write("card.csv", [(second, "-0" if second % 9 else 1) for second in range(30)])
        assert bring("card.csv").status == 0
        assert np.signbit(window(sink).values).tolist() == [bool(n % 9) for n in range(30)]

    @pytest.mark.parametrize("seconds", [[0, 1], [0, 0]])
    @pytest.mark.parametrize("shape", [(2,), (2, 1)])
    def test_all_nans_are_alike(self, bring, source, sink, seconds, shape):
        times = (np.array(seconds) + EPOCH).astype("M8[s]")
        values = np.array([complex(np.nan, 1), complex(np.nan, 2)]).reshape(shape)
        source.flush({"a": values}, times=times)
        source.sync()
        values.real = np.copysign(values.real, -1)
        np.savez("card.npz", time=times, a=values)
        assert "0 new, 2 in" in bring("card.npz").out
        values.imag += 2
        np.savez("card.npz", time=times, a=values)
        assert "and the file has" in bring("card.npz").error


def test_a_dry_run_shows_the_digits_of_the_channels_type(bring, source):
    source.flush({"a": np.float32(1)}, time=EPOCH)
    source.sync()
    write("card.csv", [(0, 3.3)])
    assert ": 3.3\n" in bring("card.csv", "--replace", "--dry-run").out
