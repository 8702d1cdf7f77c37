"""The page as people use it: by mouse, keyboard and touch."""

import csv
import io
import threading
import time
from functools import partial

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect

import rbnb
from rbnb.cli.demo_sources import Simulation
from tests.processes import until
from tests.web.page.plots import PHONE, START, at, highest, of_kind

LINK_DOWN = ("net::ERR_", "WebSocket connection to")


@pytest.fixture
def counter(server):
    """A thread that pushes 1, 2, 3 and so on to `lab/n`, twenty times a second."""
    stopped, source = threading.Event(), rbnb.Source("lab", server)

    def count():
        for number in range(1, 10**9):
            source.flush({"n": number})
            if stopped.wait(0.05):
                return

    thread = threading.Thread(target=count)
    thread.start()
    yield source
    stopped.set()
    thread.join()
    source.close()


def test_from_live_to_one_spike_and_through_a_restart(server, sink, tab, new_tab, counter):
    sound = (1000 * np.sin(np.arange(480_000) / 9)).astype(np.int16)
    sound[123_457] = 30_001
    began = np.datetime64(time.time_ns(), "ns") - np.timedelta64(100, "s")
    counter.flush({"mic": sound}, rate=8000, time=began)
    spike = began + np.timedelta64(123_457 * 125_000, "ns")
    page = tab.page

    page.goto(server.url)
    tab.button("lab/n").click()
    seen = highest(tab.settle().drawn("lab/n"))
    until(lambda: highest(tab.drawn("lab/n")) > seen + 3)

    tab.button("Pause").click()
    paused = tab.settle().drawn("lab/n")
    until(lambda: sink.request("lab/n")["lab/n"].values[0] > highest(paused) + 5)
    assert highest(tab.settle().drawn("lab/n")) <= highest(paused) + 1

    tab.button("lab/mic").click()
    tab.button("All").click()
    assert len(of_kind(tab.settle().drawn("lab/mic"), "Band")) == 1
    while bands := of_kind(tab.settle().drawn("lab/mic"), "Band"):
        assert highest(bands) == 30_001
        page.mouse.move(*tab.point("lab/mic", bands[0]["places"][np.argmax(bands[0]["high"])]))
        expect(tab.value("lab/mic")).to_contain_text("30001")
        page.mouse.wheel(0, -600)
    for _ in range(2):
        (line,) = of_kind(tab.settle().drawn("lab/mic"), "Line")
        page.mouse.move(*tab.point("lab/mic", line["x"][line["y"].index(30_001)]))
        page.mouse.wheel(0, -500)
    (dots,) = of_kind(tab.settle().drawn("lab/mic"), "Scatter")
    page.mouse.move(*tab.point("lab/mic", dots["x"][dots["y"].index(30_001)]))
    expect(tab.value("lab/mic")).to_have_text("30001")
    expect(page.locator("#moment")).to_contain_text(str(spike).replace("T", " ").rstrip("0"))

    page.wait_for_function(
        "span => location.hash.includes(`span=${span}ns`)", arg=page.input_value("#span")
    )
    shared = new_tab().open(page.url)
    assert shared.drawn("lab/mic") == tab.drawn("lab/mic")

    with shared.page.expect_download() as download:
        shared.button("Download").click()
    with download.value.path().open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["lab/mic"]) for row in rows] == dots["y"]
    assert {"time": f"{spike}Z", "lab/n": "", "lab/mic": "30001"} in rows
    shared.context.close()

    tab.button("Remove lab/mic").click()
    page.select_option("#span", label="30 s")
    tab.button("Live").click()
    tab.settle()
    assert tab.errors == []
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("link to the server is lost")
    server.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    counter.sync()
    newest = sink.request("lab/n")["lab/n"].values[0]
    until(lambda: highest(tab.drawn("lab/n")) > newest + 3)
    tab.button("Pause").click()
    counted = [y for y in of_kind(tab.settle().drawn("lab/n"), "Line")[0]["y"] if y is not None]
    assert set(range(int(newest) - 5, int(newest) + 3)) <= set(counted)
    tab.forgive(*LINK_DOWN)


def test_an_empty_server_shows_how_to_send_and_the_tree_follows(server, web, tab):
    page = tab.page
    page.goto(server.url)
    expect(page.locator("#by-curl")).to_have_text(
        f"""curl -d '{{"temp": 21.5}}' {server.url}api/data/lab"""
    )
    exec(page.locator("#by-python").inner_text(), {})
    expect(tab.button("lab/temp")).to_contain_text("21.5")
    expect(page.get_by_text("Pick a channel")).to_be_visible()

    with rbnb.Source("buoy", server) as source:
        source.register("wave", unit="m", description="Significant height")
        source.flush({"wave": [1.5, 2.25]}, times=[time.time() - 3 * 3600, time.time() - 3600])
    expect(tab.button("buoy/wave")).to_have_text("wave2.25 m2 h1 h ago")
    page.keyboard.press("/")
    page.keyboard.type("HEIGHT")
    expect(tab.button("lab/temp")).to_be_hidden()
    page.keyboard.press("Enter")
    assert of_kind(tab.settle().drawn("buoy/wave"), "Scatter")[0]["y"] == [1.5, 2.25]


def test_the_keyboard_pans_plays_and_reads_in_either_zone(server, source, new_tab):
    source.flush({"a": np.arange(1000.0), "b": -np.arange(1000.0)}, rate=1, time=START)
    source.sync()
    tab = new_tab(timezone_id="Asia/Kolkata").open(f"{server.url}#plot=lab/a&{at(0, 20)}")
    page, press = tab.page, tab.page.keyboard.press
    tab.button("Add lab/b to the selected plot").press("Enter")
    tab.button("lab/b").blur()
    for key in ("ArrowRight", "+", "u"):
        press(key)
    tab.address("#plot=lab/a,lab/b&span=10s&end=2025-03-01T12:00:17Z&zone=local")
    press("g")
    page.keyboard.type("17:31:40\n")
    tab.settle()
    press(".")
    expect(page.locator("#moment")).to_have_text("2025-03-01 17:31:41 +05:30")
    expect(tab.value("lab/b")).to_have_text("−101")  # noqa: RUF001

    page.select_option("#speed", "600")
    press(" ")
    tab.address("end=2025-03-01T12:16:39.000000001Z&speed=600")  # it stops at the ring's end
    expect(tab.button("Play")).to_be_visible()
    page.locator("#scrub").press("Home")
    tab.address("end=2025-03-01T12:00:10Z")
    page.select_option("#speed", "2")
    page.locator("#scrub").press(" ")
    until(lambda: 11 <= highest(tab.drawn("lab/a")) < 100)


def test_the_demo_on_a_phone_in_both_themes(server, new_tab):
    with Simulation(server):
        pass
    tab = new_tab(color_scheme="dark", **PHONE).open(server.url)
    page = tab.page
    names = ("mic", "spectrum", "wind", "event")
    kinds = [until(partial(tab.drawn, name))[0]["kind"] for name in names]
    assert kinds == ["Band", "Image", "Line", "Segment"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#bar").bounding_box()["height"] < 100

    def brightness():
        return np.asarray(PIL.Image.open(io.BytesIO(tab.settle().page.screenshot()))).mean()

    dark = brightness()
    tab.button("Switch between light and dark").tap()
    assert dark < 70 and brightness() > 190

    page.select_option("#format", "wav")
    with page.expect_download() as download:
        tab.button("Download").tap()
    assert download.value.suggested_filename == "sound-mic.wav"

    touch = tab.context.new_cdp_session(page)
    for kind, places in (
        ("Start", (0.4, 0.6)),
        ("Move", (0.35, 0.65)),
        ("Move", (0.1, 0.9)),
        ("End", ()),
    ):
        points = [dict(zip("xy", tab.point("mic", place), strict=True)) for place in places]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(tab.button("Play")).to_be_visible()
    assert float(page.input_value("#span")) == pytest.approx(7.5e9, rel=0.2)
    page.touchscreen.tap(*tab.point("wind", 0.5))
    expect(page.locator("#moment")).to_be_visible()
    tab.button("Channels").tap()
    tab.button("weather/pressure").tap()
    expect(tab.value("weather/pressure")).to_contain_text("hPa")
