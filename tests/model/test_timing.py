import math
from bisect import bisect_left
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbnb import InvalidArgument
from rbnb.model.timing import Run, Timing, to_rate

rates = st.one_of(
    st.sampled_from([Fraction(48_000), Fraction(30_000, 1001), Fraction(2**53 - 1, 10**6)]),
    st.fractions(Fraction(1, 1000), 10**10, max_denominator=10**6),
)


@given(rates, st.integers(0, 50 * 365 * 86400), st.integers(1, 1200), st.data())
def test_a_run_is_exact_after_decades_however_it_is_cut(rate, seconds, count, data):
    anchor, first = -(10**18) + 7, int(seconds * rate)
    expected = [anchor + math.floor(i * 10**9 / rate) for i in range(first, first + count)]
    timing = Timing([Run(anchor, rate, first, count)])
    cut = data.draw(st.integers(0, count - 1))
    head, tail = timing.slice(0, cut), timing.slice(cut, count)

    assert [*head.to_array(), *tail.to_array()] == timing.to_array().tolist() == expected
    assert Timing.join([head, tail]).segments == timing.segments
    for time in (expected[cut] - 1, expected[cut], expected[cut] + 1):
        assert timing.count_before(time) == bisect_left(expected, time)


def test_a_float_rate_takes_the_nearest_simple_fraction():
    assert [to_rate(0.1), to_rate(30_000 / 1001)] == [Fraction(1, 10), Fraction(30_000, 1001)]


@pytest.mark.parametrize("rate", [0, -1, math.inf, math.nan, 1e-9, 2**60, "fast", True])
def test_unusable_rates(rate):
    with pytest.raises(InvalidArgument, match="rate"):
        to_rate(rate)


def test_one_missing_sample_of_a_run_is_a_gap():
    assert Timing([Run(0, Fraction(10), 0, 10), Run(0, Fraction(10), 11, 5)]).gaps() == [10]


@pytest.mark.parametrize(("late", "gaps"), [(0, []), (10**8 // 2 - 1, []), (10**8 // 2, [10])])
def test_a_gap_is_a_step_of_one_and_a_half_periods(late, gaps):
    runs = [Run(0, Fraction(10), 0, 10), Run(10**9 + late, Fraction(10), 0, 5)]
    assert Timing(runs).gaps() == gaps


@given(
    st.sampled_from(
        [Fraction(44_100), Fraction(3000, 7), Fraction(2**53 - 1, 2**40), Fraction(3e9)]
    ),
    st.integers(0, 10**9),
    st.integers(1, 40),
)
def test_counting_for_many_times_at_once(rate, first, count):
    run = Timing([Run(10**18, rate, first, count)])
    timing = Timing([np.array([5, 5, run.first]), *run.segments, np.array([run.last] * 2)])
    times = timing.to_array()
    asked = np.sort(np.concatenate([times - 1, times, times + 1]))
    assert timing.counts_before(asked).tolist() == times.searchsorted(asked).tolist()
