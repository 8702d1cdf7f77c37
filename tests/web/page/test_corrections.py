"""The page follows late samples and corrections, with no reload."""

import time

import numpy as np
import pytest
from playwright.sync_api import expect

import rbnb
from tests.processes import until
from tests.web.page.plots import SECONDS, at, of_kind


@pytest.fixture
def writer(server):
    with rbnb.Source("lab", server, late="merge") as source:
        yield source


def line(tab):
    """Return the values that are drawn, with None at each gap. The line must never go back."""
    lines = of_kind(tab.drawn("lab/x"), "Line")
    places = [x for each in lines for x in each["x"] if x is not None]
    assert places == sorted(places)
    values = [y for each in lines for y in each["y"]]
    return values[:-1] if values[-1:] == [None] else values


def backfill(server, values, times, **more):
    with rbnb.Source("lab", server, backfill=True, **more) as source:
        source.flush({"x": values}, times=times)


def await_listings(tab):
    for _ in range(2):  # the first may have been under way
        tab.page.wait_for_event("response", lambda reply: "api/channels" in reply.url)
    tab.settle()


def test_late_frames_appear_in_their_place_while_live(server, writer, tab):
    start = time.time() - 20
    writer.flush({"x": [0, 3], "log": ["a", "c"]}, times=[start, start + 6])
    writer.sync()
    tab.open(f"{server.url}#plot=lab/x&plot=lab/log&span=60s")
    writer.flush({"x": [1, 2], "log": ["b", "b"]}, times=[start + 2, start + 4])
    writer.flush({"x": 4, "log": "d"}, time=start + 8)
    writer.flush({"x": 9}, time=start - 3600)
    until(lambda: line(tab)[-5:] == [0, 1, 2, 3, 4])
    expect(tab.panel("lab/log").locator("li span")).to_have_text(list("dcbba"))
    tab.expect_live("lab/x", "4")


@pytest.mark.parametrize("is_live", [True, False])
def test_corrections_show_and_nothing_else_is_loaded(server, writer, admin, tab, is_live):
    start = int(time.time()) - 20 if is_live else SECONDS
    writer.flush({"x": [0, 1, 2, 3, 4, 6, 7, 8]}, times=start + np.r_[0:5, 6:9])
    writer.sync()
    tab.open(f"{server.url}#plot=lab/x&{'span=60s' if is_live else at(-1, 20)}")
    backfill(server, [5], [start + 5])
    until(lambda: line(tab) == [*range(9)])
    backfill(server, [-1], [start + 1], late="replace")
    until(lambda: line(tab) == [0, -1, *range(2, 9)])
    span = admin.hide("lab/x", start + 3, start + 5)
    until(lambda: line(tab) == [0, -1, 2, None, 5, 6, 7, 8])
    admin.unhide(span)
    until(lambda: line(tab) == [0, -1, *range(2, 9)])
    span = admin.hide("lab/x", None, None)
    expect(tab.panel("lab/x")).to_contain_text("All its samples are hidden")
    admin.unhide(span)
    backfill(server, [9], [start + 9])  # it is not late, and a live frame follows at once
    writer.flush({"x": 10}, time=start + 10)
    until(lambda: line(tab) == [0, -1, *range(2, 11)])

    await_listings(tab)
    requests = []
    tab.settle().page.on("request", lambda request: requests.append(request.url))
    await_listings(tab)
    assert [url for url in requests if "page/trace" in url] == []


def test_a_hidden_stretch_is_a_gap_also_among_irregular_times(server, writer, admin, tab):
    times = SECONDS + np.array([0, 3, 4, 5, 7, 12, 13, 17])
    writer.flush({"x": np.arange(8), "on": np.arange(8) % 2 == 0}, times=times)
    writer.sync()
    tab.open(f"{server.url}#plot=lab/x&plot=lab/on&{at(0, 20)}")
    assert line(tab) == [*range(8)]
    admin.hide("lab", SECONDS + 4, SECONDS + 6)
    until(lambda: line(tab) == [0, 1, None, 4, 5, 6, 7])
    tab.page.mouse.move(*tab.point("lab/on", 10 / 20))
    expect(tab.value("lab/on")).not_to_have_text("\N{EN DASH}")
    tab.page.mouse.move(*tab.point("lab/on", 5 / 20))
    expect(tab.value("lab/on")).to_have_text("\N{EN DASH}")


def test_a_window_has_the_units_of_its_own_time(server, writer, admin, tab):
    writer.register("x", unit="V")
    writer.flush({"x": np.arange(20), "wide": np.ones((20, 32))}, rate=1, time=SECONDS)
    writer.sync()
    tab.open(f"{server.url}#plot=lab/x&plot=lab/wide&{at(0, 19)}")
    expect(tab.value("lab/x")).to_have_text("19 V")
    admin.describe("lab/wide", unit="V")
    admin.describe("lab", unit="kN", since=SECONDS + 10)
    expect(tab.value("lab/x")).to_have_text("19 kN")
    for name in ("lab/x", "lab/wide"):
        expect(tab.panel(name)).to_contain_text("V, then kN")
    tab.page.mouse.move(*tab.point("lab/x", 4 / 19))
    expect(tab.value("lab/x")).to_have_text("4 V")
    tab.button("Download").click()
    expect(tab.page.get_by_text("changes its unit from 'V' to 'kN'")).to_be_visible()
    tab.open(f"{server.url}#plot=lab/x&{at(0, 5)}")
    expect(tab.value("lab/x")).to_have_text("5 V")
    expect(tab.panel("lab/x")).not_to_contain_text("kN")
    tab.forgive("400")


def test_one_stamp_far_ahead_does_not_move_the_live_view(server, writer, tab):
    writer.flush({"x": 0}, time=time.time())
    writer.sync()
    tab.open(f"{server.url}#plot=lab/x&span=60s")
    writer.flush({"x": 99}, time=time.time() + 3000)
    expect(tab.button("lab/x")).to_contain_text("99")
    tab.settle().expect_live("lab/x", "0")
    for number in (1, 2, 3):
        writer.flush({"x": number}, time=time.time())
        tab.expect_live("lab/x", str(number))
    tab.page.reload()
    tab.expect_live("lab/x", "3")
    assert 99 not in line(tab.settle())
    # A clock that stays ahead is followed.
    for number in (4, 5):
        writer.flush({"x": number}, time=time.time() + 3300)
        expect(tab.button("lab/x").locator(".value")).to_have_text(str(number))
    tab.expect_live("lab/x", "5")


def test_renamed_and_dropped_channels_leave_the_page(server, writer, admin, tab):
    writer.flush({"x": [1, 2], "wide": np.ones((2, 32))}, rate=1, time=time.time() - 2)
    writer.sync()
    tab.open(f"{server.url}#plot=lab/x&plot=lab/wide&span=60s")
    admin.rename("lab/x", "lab/y")
    admin.drop("lab/wide")
    expect(tab.button("lab/y")).to_be_visible()
    for name, fate in ("lab/x", "renamed to lab/y"), ("lab/wide", "dropped"):
        expect(tab.button(name)).to_have_count(0)
        expect(tab.panel(name)).to_contain_text(f"It was {fate}.")
        expect(tab.value(name)).to_have_text(fate)
    expect(tab.page.locator("#state")).to_have_text("no data")
    assert line(tab.settle()) == []
    writer.flush({"x": 7}, time=time.time())
    tab.expect_live("lab/x", "7")


def test_neither_a_stamp_in_the_future_nor_an_old_frame_moves_the_live_view(server, web, tab):
    web.post("/api/data/lab", {"x": 1})
    web.post("/api/data/lab", {"x": -1, "time": time.time() + 3000})
    tab.open(f"{server.url}#plot=lab/x&span=120s")
    tab.expect_live("lab/x", "1")
    for value, ahead in (2, 3100), (3, -86400):
        web.post("/api/data/lab", {"x": value})
        tab.expect_live("lab/x", str(value))
        web.post("/api/data/lab", {"x": -1, "time": time.time() + ahead})
        await_listings(tab)
        tab.expect_live("lab/x", str(value))


def test_a_plot_says_what_has_become_of_its_channel(server, web, admin, tab):
    web.post("/api/data/lab", {"tmep": 1, "junk": 2, "x": 3})
    tab.open(f"{server.url}#plot=lab/tmep&plot=lab/x,lab/junk")
    admin.rename("lab/tmep", "lab/t")
    admin.rename("lab/t", "lab/temp")
    admin.drop("lab/junk")
    expect(tab.panel("lab/tmep")).to_contain_text("It was renamed to lab/temp.")
    expect(tab.value("lab/junk")).to_have_text("dropped")
    expect(tab.page.locator("#tree .pick .name")).to_have_text(["temp", "x"])
    tab.panel("lab/tmep").get_by_role("button", name="Go there").click()
    tab.expect_live("lab/temp", "1")
    admin.rename("lab", "shed")
    expect(tab.panel("lab/temp")).to_contain_text("It was renamed to shed/temp.")
    admin.delete("shed")
    expect(tab.panel("lab/temp")).to_contain_text("It was removed or renamed.")
