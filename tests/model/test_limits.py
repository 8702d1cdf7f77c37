import pytest

from rbnb import InvalidArgument
from rbnb.model.limits import UNLIMITED as ALL
from rbnb.model.limits import Limits, LimitsRequest, to_size

DAY = 86400 * 10**9


def wish(cache=None, archive=None, max_bytes=None, max_age=None):
    return LimitsRequest.parse(cache, archive, max_bytes, max_age)


def numbers(limits):
    return limits.cache, limits.archive, limits.max_bytes, limits.max_age


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (1000, ALL, 4 << 30, ALL)),
        ({"cache": 5}, (5, ALL, 4 << 30, ALL)),
        ({"max_age": "24h"}, (1000, ALL, ALL, DAY)),
        ({"archive": 10}, (1000, 10, ALL, ALL)),
        ({"archive": "all"}, (1000, ALL, ALL, ALL)),
    ],
)
def test_a_new_ring_has_only_the_limits_given(given, expected):
    assert numbers(Limits.new(wish(**given))) == expected


@pytest.mark.parametrize(
    ("first", "again", "expected", "notes"),
    [
        ({"archive": 10}, {"archive": 20}, (1000, 20, ALL, ALL), []),
        ({"archive": 10}, {"archive": 0}, (1000, 10, ALL, ALL), ["archive stays 10, not 0"]),
        ({"archive": 10}, {"cache": 1}, (1, 10, ALL, ALL), []),
        (
            {"archive": 10},
            {"max_age": "1d"},
            (1000, 10, ALL, ALL),
            ["max_age stays unlimited, not 1d"],
        ),
        ({"archive": 0}, {"cache": 9}, (1000, 0, ALL, ALL), ["cache stays 1,000, not 9"]),
        ({"archive": 0}, {"archive": 9}, (1000, 1000, ALL, ALL), ["archive stays 1,000, not 9"]),
        ({}, {"archive": "all"}, (1000, ALL, ALL, ALL), []),
    ],
)
def test_opening_again_never_shrinks(first, again, expected, notes):
    limits, said = Limits.new(wish(**first)).grown(wish(**again))
    assert (numbers(limits), said) == (expected, notes)


def test_sizes():
    sizes = [to_size(each, "size") for each in ("4GiB", "1.5 kB", "20mb", "7", 1e3)]
    assert sizes == [4 << 30, 1500, 20 * 10**6, 7, 1000]


@pytest.mark.parametrize(
    "given",
    [
        {"cache": -1},
        {"archive": "lots"},
        {"archive": 1.5},
        {"max_bytes": 0},
        {"archive": 0, "cache": 0},
    ],
)
def test_impossible_limits_are_named(given):
    with pytest.raises(InvalidArgument, match=next(iter(given))):
        wish(**given)
