"""The window rules, applied to plain lists of times."""

import random

import pytest

from rbnb import InvalidArgument
from rbnb.model.times import FOREVER, MAX_TIME, MIN_TIME, SECOND
from rbnb.model.window import REFERENCES, Window
from tests import oracle

BY_OFFSET = ("newest", "oldest", "aligned")


class ListHistory:
    """A channel with these times, of which the ring has dropped the first `lost`."""

    def __init__(self, times, lost=0):
        self.held = times[lost:]
        self.newest = times[-1] if times else None
        self.dropped_times = [(times[0], times[lost - 1])] if lost else []

    def first_from(self, time):
        return next((each for each in self.held if each >= time), None)

    def last_until(self, time):
        return next((each for each in reversed(self.held) if each <= time), None)


def window_at(reference, at, duration):
    """`at` is the offset or the start, whichever the reference takes."""
    place = "offset" if reference in BY_OFFSET else "start"
    return Window(reference, duration=duration, **{place: at})


def selected(window, history, aligned_to=None):
    span = window.span(history, aligned_to)
    times = [time for time in history.held if span.low <= time <= span.high]
    return times[-1:] if span.single else times


def random_cases(reference):
    dice = random.Random(reference)
    for _ in range(500):
        times = sorted(dice.choices(range(20), k=dice.randint(1, 8)))
        yield dice, times, dice.randint(0, 22), dice.choice([0, 1, 3, 10, FOREVER])


@pytest.mark.parametrize(
    ("reference", "at", "duration", "expected"),
    [
        ("absolute", 20, 20, [20, 30]),
        ("absolute", 25, 0, [20]),
        ("absolute", 9, 0, []),
        ("absolute", 21, FOREVER, [30, 40, 50]),
        ("newest", 0, 20, [40, 50]),
        ("newest", 15, 0, [30]),
        ("oldest", 0, 20, [10, 20]),
        ("oldest", 15, 10, [30]),
        ("aligned", 0, 21, [40, 50]),
        ("aligned", 0, 10, []),
        ("after", 40, 30, [50]),
        ("after", 50, 0, []),
        ("modified", 40, 30, [30, 40, 50]),
        ("modified", 50, 30, []),
        ("next", 20, 11, [30, 40]),
        ("next", 50, 0, []),
        ("previous", 40, 11, [20, 30]),
        ("previous", 10, 0, []),
    ],
)
def test_examples_of_each_reference(reference, at, duration, expected):
    history = ListHistory([10, 20, 30, 40, 50])
    assert selected(window_at(reference, at, duration), history, aligned_to=60) == expected


@pytest.mark.parametrize("reference", REFERENCES)
def test_a_window_selects_what_the_rules_select_from_a_list(reference):
    for dice, times, at, duration in random_cases(reference):
        history = ListHistory(times, lost=dice.randrange(len(times)))
        latest = times[-1] + dice.randint(0, 3)
        held = [oracle.Sample(time, None) for time in history.held]
        expected, _ = oracle.window(held, reference, at, duration, latest)
        found = selected(window_at(reference, at, duration), history, latest)
        assert found == [each.time for each in expected], (
            times,
            history.dropped_time_range,
            at,
            duration,
        )


@pytest.mark.parametrize("reference", sorted(set(REFERENCES) - {"oldest"}))
def test_a_window_is_truncated_if_dropping_samples_has_changed_its_answer(reference):
    for dice, times, at, duration in random_cases(reference):
        window, whole = window_at(reference, at, duration), ListHistory(times)
        trimmed = ListHistory(times, lost=dice.randint(0, len(times)))
        assert not window.span(whole).truncated
        if selected(window, trimmed) != selected(window, whole):
            assert window.span(trimmed).truncated, (times, trimmed.dropped_time_range, at, duration)


@pytest.mark.parametrize(
    ("reference", "at", "duration", "truncated"),
    [
        ("absolute", 20, 5, True),
        ("absolute", 21, 50, False),
        ("absolute", 0, 10, False),
        ("absolute", 0, 11, True),
        ("absolute", 29, 0, True),
        ("absolute", 30, 0, False),
        ("newest", 0, 20, False),
        ("newest", 0, 21, True),
        ("oldest", 0, 50, False),
        ("next", 19, 0, True),
        ("next", 20, 0, False),
        ("previous", 11, 5, True),
        ("previous", 10, 5, False),
    ],
)
def test_truncation_begins_at_the_dropped_samples(reference, at, duration, truncated):
    history = ListHistory([10, 20, 30, 40], lost=2)
    assert window_at(reference, at, duration).span(history).truncated == truncated


@pytest.mark.parametrize("reference", REFERENCES)
def test_a_channel_with_no_samples_yet_gives_nothing(reference):
    span = window_at(reference, 5, 10).span(ListHistory([]))
    assert not span.truncated
    assert (span.low, span.high) == (5, 14) if reference == "absolute" else span.low > span.high


@pytest.mark.parametrize(
    ("window", "due"),
    [
        (Window("absolute", 20, 100), 119),
        (Window("absolute", 20, end=50), 49),
        (Window("absolute", 20, FOREVER), MAX_TIME),
        (Window("oldest", duration=100, offset=5), 114),
        (Window("next", 10, 100), 119),
        (Window("next", 20, 100), MAX_TIME),  # its first sample has yet to come
        (Window("after", 20, 100), 21),
        (Window("modified", 20, 100), 21),
        (Window("previous", 30, 100), 30),
        (Window("newest", duration=100), MIN_TIME),
    ],
)
def test_the_time_that_a_waiting_request_waits_for(window, due):
    assert window.due(ListHistory([10, 20])) == due


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, Window("newest")),
        ({"last": "2s"}, Window("newest", duration=2 * SECOND)),
        ({"last": 2, "offset": 1, "reference": "aligned"}, Window("aligned", None, 2e9, 1e9)),
        ({"start": 5}, Window("absolute", 5 * SECOND)),
        ({"start": 5, "duration": "inf"}, Window("absolute", 5 * SECOND, FOREVER)),
        ({"start": 5, "end": 7}, Window("absolute", 5 * SECOND, end=7 * SECOND)),
        ({"end": 7, "duration": 2}, Window("absolute", 5 * SECOND, end=7 * SECOND)),
        ({"end": 7}, Window("absolute", MIN_TIME, end=7 * SECOND)),
        ({"end": 7, "duration": "inf"}, Window("absolute", MIN_TIME, end=7 * SECOND)),
        ({"start": 5, "reference": "next"}, Window("next", 5 * SECOND)),
    ],
)
def test_the_arguments_of_a_request(given, expected):
    assert Window.parse(**given) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"reference": "latest"}, "is not one of newest"),
        ({"last": 1, "start": 0}, "last cannot be combined with start"),
        ({"last": 1, "reference": "oldest"}, "last cannot be combined with reference"),
        ({"last": -1}, "last -1 is negative"),
        ({"start": 0, "end": 2, "duration": 2}, "not all three"),
        ({"start": 2, "end": 1}, "is before start"),
        ({"start": 0, "end": 1, "reference": "after"}, "an end goes only with"),
        ({"start": 0, "reference": "oldest"}, "takes an offset, not a start"),
        ({"start": 0, "offset": 1}, "takes a start, not an offset"),
        ({"reference": "previous"}, "needs a start"),
    ],
)
def test_arguments_that_contradict_each_other_are_refused(given, cause):
    with pytest.raises(InvalidArgument, match=cause):
        Window.parse(**given)
