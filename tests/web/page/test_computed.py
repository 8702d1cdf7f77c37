"""Computed channels in the page, from real plugins."""

import csv
import re
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

import rbnb
from rbnb.plugins.builtin import handler_of
from tests.processes import until
from tests.web.page.plots import START, at, highest, of_kind

MARKUP = "<img src=x onerror=alert(1)>"


def double(request):
    series = request.fetch()
    return series.times, series.values * 2


@pytest.fixture
def plug(server):
    with ExitStack() as stack:

        def plug(name, handler, **options):
            plugin = rbnb.Plugin(name, handler, server, **options)
            stack.callback(plugin.close, 0)
            return plugin

        yield plug


def push(source, **channels):
    source.flush(channels)
    source.sync()


def tone(hertz, seconds):
    return np.sin(2 * np.pi * hertz * np.arange(8000 * seconds) / 8000)


def test_a_chain_is_drawn_read_downloaded_and_played(server, source, plug, tab):
    plug("double", double)
    plug("spectrum", handler_of("spectrum"))
    source.flush({"mic": np.r_[tone(1000, 2), tone(2000, 20)]}, rate=8000, time=START)
    source.sync()
    name = "spectrum/size=256/double/lab/mic"
    tab.open(f"{server.url}#plot={name}&{at(0, 1)}&speed=5")
    assert of_kind(tab.drawn(name), "Image")
    expect(tab.value(name)).to_contain_text("at 1000 Hz")
    with tab.page.expect_download() as download:
        tab.button("Download").click()
    with download.value.path().open(newline="") as file:
        assert len(next(csv.reader(file))) == 1 + 129
    tab.button("Play").click()
    expect(tab.value(name)).to_contain_text("at 2000 Hz")
    tab.address(f"plot={name}&")


def test_silence_and_stereo_are_labelled_truly(server, source, plug, tab):
    plug("spectrum", handler_of("spectrum"))
    sound = np.zeros((24_000, 2))
    sound[16_000:, 1] = tone(1000, 1)
    source.flush({"mic": sound}, rate=8000, time=START)
    source.sync()
    name = "spectrum/size=256/lab/mic"
    tab.open(f"{server.url}#plot={name}&{at(0, 1)}")
    expect(tab.value(name)).to_have_text("\N{MINUS SIGN}∞ dB re 1/Hz")
    expect(tab.panel(name).locator(".scale")).to_have_text("")
    assert set(of_kind(tab.drawn(name), "Image")[0]["image"]) <= {0, None}
    tab.open(f"{server.url}#plot={name}&{at(0, 3)}")
    expect(tab.value(name)).to_contain_text("at [1] 1000 Hz")
    tab.open(f"{server.url}#plot={name}&{at(1, 0.01)}")
    expect(tab.panel(name)).to_contain_text("Its plugin gives no samples here.")


def test_live_follows_the_input_and_outlasts_its_worker(server, source, plug, tab):
    push(source, x=1)
    tab.open(f"{server.url}#plot=double/lab/x")
    expect(tab.panel("double/lab/x")).to_contain_text("no worker")

    def fail(request):
        raise ValueError(MARKUP)

    failing = plug("double", fail)
    expect(tab.panel("double/lab/x")).to_contain_text(MARKUP)
    failing.close()
    plug("double", double)
    tab.expect_live("double/lab/x", "2")
    push(source, x=4)
    tab.expect_live("double/lab/x", "8")
    expect(tab.panel("double/lab/x").locator(".note")).to_be_hidden()
    assert tab.page.locator("img").count() == 1  # the logo
    tab.forgive("status of 404", "status of 502", "status of 503")


def test_a_stuck_plugin_holds_up_nothing_and_is_cancelled(server, source, plug, tab):
    running, loads = set(), []

    def stuck(request, n=0):
        if n or not request.single:
            running.add(job := threading.get_ident())
            request.wait()
            running.remove(job)
        return double(request)

    plug("stuck", stuck, concurrency=16)
    plug("double", double)
    push(source, x=1)
    names = ",".join(f"stuck/n={n}/lab/x" for n in range(7))  # more than a browser's connections
    tab.page.goto(f"{server.url}#plot=lab/x&plot={names}&plot=double/lab/x")
    expect(tab.panel("stuck/n=0/lab/x")).to_contain_text("Waiting for its plugin")
    until(lambda: running)
    push(source, x=2)
    tab.expect_live("lab/x", "2")
    tab.expect_live("double/lab/x", "[24]")
    tab.page.on("request", lambda request: loads.append(request.url))
    push(source, x=3)
    tab.expect_live("double/lab/x", "6")
    assert not [url for url in loads if "trace?channel=lab" in url]

    tab.open(f"{server.url}#plot=lab/x")
    until(lambda: not running)
    tab.page.goto(f"{server.url}#plot=stuck/lab/x")  # this one is listed, and sticks in its load
    until(lambda: running)
    tab.button("Remove stuck/lab/x").click()
    until(lambda: not running)


def test_the_tree_offers_plugins_and_search_takes_options(server, source, plug, tab):
    def scale(request, factor: float):
        """Multiplies <b>each</b> sample."""
        series = request.fetch()
        return series.times, series.values * factor

    plug("double", double)
    plug("scale", scale)
    push(source, x=3)
    page, search = tab.open(f"{server.url}#plot=lab/x").page, tab.page.get_by_role("searchbox")
    branch = page.locator("summary", has_text="scale")
    title = "Multiplies <b>each</b> sample.\nfactor: float, required"
    expect(branch).to_have_attribute("title", title)
    expect(tab.button("double/lab/x")).to_be_hidden()
    page.locator("summary", has_text="double").click()
    tab.button("double/lab/x").click()
    tab.expect_live("double/lab/x", "6")

    branch.click()
    tab.button("scale/factor=…/lab/x").click()
    page.keyboard.type("10")
    expect(tab.button("scale/factor=10/lab/x")).to_be_visible()
    page.keyboard.press("Enter")
    tab.expect_live("scale/factor=10/lab/x", "30")
    search.fill("scale/facter=2/lab/x")
    expect(page.locator("#more")).to_contain_text("did you mean 'factor'?")
    search.fill("double/lab/y")
    expect(page.locator("#more")).to_contain_text("'lab/y'")
    tab.forgive("status of 400", "status of 404")


def test_a_channel_may_have_no_listed_type_or_no_stored_input(server, source, plug, tab):
    def wide(request):
        series = request.fetch()
        return series.times[1:], np.outer(series.values[1:] - series.values[1], np.arange(600))

    def clock(request):
        times = np.arange(request.start, request.end, np.timedelta64(100, "ms"))
        return times, np.full(len(times), 7)

    plug("wide", wide)
    plug("clock", clock)
    source.flush({"x": np.arange(5.0)}, rate=1, time=time.time() - 10)
    source.sync()
    tab.open(f"{server.url}#plot=wide/lab/x&plot=clock/now")
    expect(tab.value("wide/lab/x")).to_have_text(re.compile("^peak 1797 at 599"))
    assert highest(tab.drawn("clock/now")) == 7
