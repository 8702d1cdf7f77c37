"""The pixels on the screen, compared with the data."""

import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.processes import until
from tests.web.page.plots import SECONDS, START, at

RATE = 2000
EDGE_PIXELS = 4  # beside a step in the data, a column may show either side


def stairs(seconds):
    """It has the same range in every window, so that the value axis never asks for a paint."""
    return np.floor(seconds / 0.13) % 5


def wrong_columns(tab, name, start, span, truth):
    """Those where the paint is not at the value of `truth`, or is not absent where that is NaN."""
    painted = tab.painted(name)
    columns = np.arange(len(painted))
    nearby = columns[:, np.newaxis] + 0.5 + np.arange(-EDGE_PIXELS, EDGE_PIXELS + 1)
    values = truth(start + span * nearby / len(painted))
    level = values[:, EDGE_PIXELS]
    steady = np.isclose(values, level[:, np.newaxis], equal_nan=True).all(axis=1)
    assert steady.mean() > 0.6
    low, high = np.fmin.reduce(painted, axis=1), np.fmax.reduce(painted, axis=1)
    right = np.isclose([low, high], level, atol=0.1, equal_nan=True).all(axis=0)
    return columns[steady & ~right].tolist()


def between(first, last, truth):
    return lambda seconds: np.where((first <= seconds) & (seconds <= last), truth(seconds), np.nan)


def constant(value):
    return lambda seconds: np.full(seconds.shape, value)


def test_a_live_curve_moves_on_after_a_slow_channel_has_stopped(server, source, tab):
    began = np.datetime64(time.time_ns(), "ns") - np.timedelta64(1, "s")

    def push(second):
        seconds = second + np.arange(RATE) / RATE
        source.flush({"fast": stairs(seconds)}, rate=RATE, time=None if second else began)
        source.sync()

    def shows(newest):
        """With no more samples, the window stops half its length after the newest."""
        fast = wrong_columns(tab, "lab/fast", newest - 1, 2, between(0, newest, stairs))
        return not fast and np.isnan(tab.painted("lab/slow")).all()

    source.flush({"slow": np.full(5, 2.5)}, rate=5, time=began)
    push(0)
    tab.open(f"{server.url}#plot=lab/fast,lab/slow&span=2s")
    assert np.nanmean(tab.painted("lab/slow")) == pytest.approx(2.5, abs=0.1)
    for second in (1, 2, 3):
        push(second)
        until(lambda: shows(second + 1))  # noqa: B023
    expect(tab.value("lab/slow")).to_have_text(re.compile(r"^2\.5, [\d.]+ s ago$"))


def test_a_panned_curve_moves_with_the_time_axis(server, source, tab):
    source.flush({"fast": stairs(np.arange(10 * RATE) / RATE)}, rate=RATE, time=START)
    source.flush({"slow": np.full(6, 2.5)}, rate=5, time=START)
    source.sync()
    page = tab.open(f"{server.url}#plot=lab/fast,lab/slow&{at(2, 2)}").page
    for start in (2.2, 2.4):
        page.keyboard.press("ArrowRight")
        assert wrong_columns(tab.settle(), "lab/fast", start, 2, stairs) == []
    expect(tab.value("lab/slow")).to_have_text("2.5, 3.4 s earlier")

    page.mouse.move(*tab.point("lab/fast", 0.1))
    page.mouse.down()
    for place, start in ((0.2, 2.2), (0.7, 1.2)):
        page.mouse.move(*tab.point("lab/fast", place))
        assert wrong_columns(tab.settle(), "lab/fast", start, 2, stairs) == []
    page.mouse.up()
    tab.open(f"{server.url}#plot=lab/slow&{at(0.5, 2)}")
    assert wrong_columns(tab, "lab/slow", 0.5, 2, between(0, 1, constant(2.5))) == []


@pytest.mark.parametrize("span", [60, 400])
def test_rows_that_a_logger_lacks_are_blank_and_read_as_nothing(server, source, tab, span):
    rows = np.arange(span)
    sampled = {
        "speed": rows,
        "direction": np.delete(rows, [20, 21, 22, 40]),
        "wave": rows[rows % 6 < 2],
        "hourly": rows[::6],
    }
    for name, seconds in sampled.items():
        calm = (name == "speed") & np.isin(seconds, [20, 21, 22])  # so it has no direction
        source.flush({name: np.where(calm, 0.0, 2.0)}, times=SECONDS + seconds)
    source.sync()
    plots = "".join(f"plot=lab/{name}&" for name in sampled)
    page = tab.open(f"{server.url}#{plots}{at(0, span)}").page

    def is_painted(name, second):
        painted = tab.painted(f"lab/{name}")
        return not np.isnan(painted[int(len(painted) * second / span)]).all()

    assert [is_painted("direction", each) for each in (18, 21, 24, 40)] == [1, 0, 1, 0]
    assert [is_painted("wave", each) for each in (18.5, 21.5)] == [1, 1]  # its usual pattern
    for name in ("direction", "speed"):
        for second in (20, 21, 22, 40):
            page.mouse.move(*tab.point(f"lab/{name}", second / span))
            expect(page.locator("#moment")).to_contain_text(
                re.compile(f":({second}|{second - 1}\\.)")
            )
            expect(tab.value("lab/direction")).to_have_text("\N{EN DASH}")
    expect(tab.value("lab/hourly")).to_have_text("2, 4 s earlier")
    page.mouse.move(*tab.point("lab/direction", 19 / span))
    expect(tab.value("lab/direction")).to_have_text("2")


@pytest.mark.parametrize("bounces", [0, 1500], ids=["samples", "buckets"])
def test_a_bool_that_is_logged_on_change_keeps_its_level(server, source, tab, bounces):
    changes = np.array([-500, 10, 11, 12, 13, 14, 15, 60, 61, 62, 900])
    times = (changes[:, np.newaxis] + np.arange(1 + 2 * bounces) * 1e-6).ravel()
    values = np.arange(len(times)) % 2 == 0
    source.flush({"door": values}, times=START + (times * 1e9).astype("m8[ns]"))
    polled = np.r_[0:30, 70:100]
    source.flush({"polled": np.ones(60, bool)}, times=SECONDS + polled)
    source.sync()

    def level(seconds):
        return values[times.searchsorted(seconds) - 1].astype(float)

    page = tab.open(f"{server.url}#plot=lab/door&plot=lab/polled&{at(0, 100)}").page
    assert wrong_columns(tab, "lab/door", 0, 100, level) == []
    assert np.isnan(tab.painted("lab/polled")[300:600]).all()  # an outage is no level
    for second, text in ((5, "true"), (55, "true"), (66, "false")):
        page.mouse.move(*tab.point("lab/door", second / 100))
        expect(tab.value("lab/door")).to_have_text(text)
    page.mouse.move(0, 0)

    tab.open(f"{server.url}#plot=lab/door&{at(200, 100)}")
    assert wrong_columns(tab, "lab/door", 200, 100, level) == []
    tab.open(f"{server.url}#plot=lab/door&{at(1000, 100)}")
    dashes = np.fmax.reduce(tab.painted("lab/door"), axis=1)
    assert np.isclose(dashes, 1, atol=0.1).mean() > 0.7
    expect(tab.value("lab/door")).to_have_text("true, 3.3 min earlier")


@pytest.mark.parametrize(
    "times",
    [
        np.cumsum([0, *[5, 15] * 50]),
        np.cumsum([0, *[10, 10, 20, 10, 30, 10, 10, 20, 10, 40] * 6]),
        np.array([0, 60, 120, 240, 480, 540, 720, 900]),
    ],
    ids=["in pairs", "polled and sent on change", "by hand"],
)
def test_uneven_steps_on_a_grid_are_no_gaps(server, source, tab, times):
    source.flush({"x": np.full(len(times), 2.5)}, times=SECONDS + times)
    source.sync()
    tab.open(f"{server.url}#plot=lab/x&{at(0, 900)}")
    assert wrong_columns(tab, "lab/x", 0, 900, constant(2.5)) == []


def test_three_missing_rows_are_a_gap_at_any_zoom(server, source, tab):
    rows = np.r_[-300:1, 4:300]
    source.flush({"x": np.full(len(rows), 2.5)}, times=SECONDS + 600 * rows)
    source.sync()
    for span in (60, 2400, 3600, 7200, 86_400):
        tab.open(f"{server.url}#plot=lab/x&{at(1200 - span / 2, span)}")
        painted = tab.painted("lab/x")
        assert np.isnan(painted[len(painted) // 2]).all(), span


def test_a_bool_whose_changes_are_sent_twice_keeps_its_level(server, source, tab):
    times = np.array([-10, -9, 300, 301, 500, 501, 900, 901])
    values = np.arange(8) // 2 % 2 == 0
    source.flush({"pump": values}, times=SECONDS + times)
    source.flush({"polled": np.arange(20) < 10}, times=SECONDS + np.r_[0:10, 800:810])
    source.sync()

    def level(seconds):
        return values[times.searchsorted(seconds) - 1].astype(float)

    tab.open(f"{server.url}#plot=lab/pump&plot=lab/polled&{at(0, 890)}")
    assert wrong_columns(tab, "lab/pump", 0, 890, level) == []
    assert np.isnan(tab.painted("lab/polled")[100:500]).all()  # an outage is no level


def test_a_live_bool_keeps_the_level_that_a_pulse_ends_with(server, source, tab):
    now = time.time()
    source.flush({"door": True}, time=now - 100)
    source.sync()
    tab.open(f"{server.url}#plot=lab/door&span=600s")
    source.flush({"door": [False, True, False]}, times=now - 50 + np.arange(3) * 1e-6)
    source.flush({"door": True}, time=now)

    def seconds_low():
        levels = np.fmax.reduce(tab.painted("lab/door"), axis=1)
        return 600 * np.isclose(levels, 0, atol=0.1).mean()

    until(lambda: seconds_low() == pytest.approx(50, abs=4))
    tab.expect_live("lab/door", "true")
