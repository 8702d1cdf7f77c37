"""The page stays true to rings that move on, live and while playing."""

import re
import time

import numpy as np
from playwright.sync_api import expect

import rbnb
from tests.processes import until
from tests.web.page.plots import START, at, highest, of_kind
from tools.administration import clear_ring, delete_ring


def test_the_plots_follow_a_ring_that_wraps_is_cleared_or_replaced(server, web, tab):
    def shown(name):
        return [y for line in of_kind(tab.drawn(name), "Line") for y in line["y"] if y is not None]

    web.post("/api/data/lab?archive=3&cache=3", {"x": 0})
    web.post("/api/data/wild", {"x": -1, "time": time.time() + 1800})
    tab.open(f"{server.url}#plot=lab/x&plot=wild/x&span=60s")
    for number in range(1, 6):
        web.post("/api/data/lab", {"x": number})
        tab.expect_live("lab/x", str(number))
    clear_ring(server, "wild")
    web.post("/api/data/wild", {"x": 7})
    tab.expect_live("wild/x", "7")
    tab.button("Pause").click()
    tab.settle()
    assert (shown("lab/x")[0], shown("lab/x")[-1]) == (0, 5)  # though the ring holds only three
    delete_ring(server, "lab")
    web.post("/api/data/lab", {"x": 9, "time": time.time() - 20})
    until(lambda: shown("lab/x") == [9])


def test_a_live_plot_keeps_what_a_short_ring_has_dropped(server, sink, tab):
    with rbnb.Source("lab", server, max_age=0.1) as source:
        for number in range(3):
            source.flush({"x": number})
        source.sync()
        tab.open(f"{server.url}#plot=lab/x&span=60s")
        expired = time.monotonic() + 0.2
        until(lambda: time.monotonic() > expired)
        source.flush({"x": 9})
        source.sync()
        assert sink.sources("lab")[0].frames == range(3, 4)
        for _ in range(2):  # the first may have been under way
            tab.page.wait_for_event("response", lambda reply: "api/channels" in reply.url)
        drawn = tab.settle().drawn("lab/x")
        assert {0, 9} <= {y for each in drawn for y in each.get("low") or each.get("y")}


def test_a_new_address_is_busy_until_the_channels_are_listed_again(server, web, tab):
    held = []
    web.post("/api/data/lab", {"old": 1})
    tab.open(f"{server.url}#plot=lab/old")
    tab.page.route("**/api/channels*", lambda route: held.append(route))
    under_way = tab.next_of(held)
    outdated = under_way.fetch()
    web.post("/api/data/lab", {"new": 2})
    tab.page.goto(f"{server.url}#plot=lab/new")
    expect(tab.panel("lab/new")).to_contain_text("Waiting for this channel")
    under_way.fulfill(response=outdated)
    fresh = tab.next_of(held)
    assert tab.frames().page.locator("#plots").get_attribute("aria-busy") == "true"
    fresh.continue_()
    assert of_kind(tab.settle().drawn("lab/new"), "Scatter")[0]["y"] == [2]


def test_the_event_list_has_no_repeat_and_no_hole(server, tab):
    held, listed = [], tab.panel("lab/log").locator("li span")

    def hold_back(socket):
        socket.connect_to_server().on_message(lambda message: held.append((socket, message)))

    def deliver():
        socket, message = tab.next_of(held)
        socket.send(message)

    with rbnb.Source("lab", server, archive=1000) as source:
        source.flush({"log": "first"})
        source.sync()
        tab.page.route_web_socket("**/page/live*", hold_back)
        tab.open(f"{server.url}#plot=lab/log&span=60s")
        deliver()
        tab.settle()
        source.flush({"log": "loaded and heard"})
        source.sync()
        tab.page.keyboard.press("-")
        tab.settle()
        deliver()
        source.flush({"log": "heard"})
        deliver()
        expect(listed).to_have_text(["heard", "loaded and heard", "first"])

        tab.button("Pause").click()
        tab.settle()
        for number in range(1200):
            source.flush({"log": str(number)})
        source.sync()
        for key in ("-", "ArrowRight", "ArrowRight"):
            tab.page.keyboard.press(key)
        expect(listed.first).to_have_text("1199")
        assert listed.all_inner_texts() == [str(number) for number in range(1199, 999, -1)]


def test_events_are_listed_while_playing(server, source, tab):
    source.flush({"log": [str(number) for number in range(20_000)]}, rate=100, time=START)
    source.sync()
    tab.open(f"{server.url}#plot=lab/log&{at(0, 10)}&speed=5")
    expect(tab.value("lab/log")).to_have_text("200 of 1,001 events")
    tab.button("Play").click()
    newest = tab.panel("lab/log").locator("li span").first
    until(lambda: int(newest.inner_text()) > 1500)
    expect(tab.value("lab/log")).to_have_text(re.compile(r"^200 of (99|1,0)\d+ events"))


def test_a_tab_that_was_away_is_fresh_and_has_lost_no_spike(server, source, tab):
    source.flush({"x": np.zeros(1000)}, rate=1000, time=time.time() - 20)
    source.sync()
    page = tab.open(f"{server.url}#plot=lab/x&span=30s").page
    # As in a hidden tab, which gets no frames.
    page.evaluate("window.raf = requestAnimationFrame; window.held = []")
    page.evaluate("() => { requestAnimationFrame = (f) => held.push(f); }")
    until(lambda: page.evaluate("held.length"))
    # One message has been asked for. The frames after it wait until they are stale.
    for height in (0, 0, 5, 0):
        source.flush({"x": np.r_[np.zeros(500), height, np.zeros(499)]}, rate=1000)
        source.sync()
    stale = time.monotonic() + 0.6
    until(lambda: time.monotonic() > stale)
    assert highest(tab.drawn("lab/x")) == 0
    source.flush({"x": -np.ones(1000)}, rate=1000)
    source.sync()
    page.evaluate("requestAnimationFrame = raf; held.forEach((f) => raf(f))")
    until(lambda: highest(tab.drawn("lab/x")) == 5)
    until(lambda: tab.drawn("lab/x")[-1]["low"][-1] == -1)
