"""The plot page, in Chromium."""

import csv
import io
import re
import threading
import time

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect

import rbnb
from rbnb.cli.simulation import Simulation
from rbnb.client.admin import clear_ring, delete_ring
from tests.processes import until
from tests.tokens import secret, tokens

START = np.datetime64("2025-03-01T12:00:00", "ns")
SECONDS = 1_740_830_400
LINK_DOWN = ("net::ERR_", "WebSocket connection to")


def at(seconds, span):
    """The part of an address for a window that starts so long after START."""
    return f"span={span}s&end={START + np.timedelta64(round((seconds + span) * 1e9), 'ns')}Z"


def of_kind(drawn, kind):
    return [each for each in drawn if each["kind"] == kind]


def highest(drawn):
    values = (y for each in drawn for y in each.get("high") or each.get("y") or ())
    return max((y for y in values if y is not None), default=None)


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


def test_gaps_and_nan_break_lines_and_bands_at_any_zoom(server, source, tab):
    for start in (0, 10.002):  # two samples are missing
        source.flush({"run": np.ones(10_000)}, rate=1000, time=SECONDS + start)
    source.flush({"run": np.ones(10_000)}, rate=1000, time=SECONDS + 25)
    times = SECONDS + np.r_[0:10, 20:30] + np.tile([0, 0.3], 10)
    source.flush({"slow": np.r_[1:5, np.nan, 6:21]}, times=times)
    source.sync()

    def stretches(name):
        xs = [x for line in of_kind(tab.drawn(name), "Line") for x in line["x"]]
        return len(re.findall("1+", "".join("0" if x is None else "1" for x in xs)))

    tab.open(f"{server.url}#plot=lab/run&plot=lab/slow&{at(0, 35)}")
    edges = [35 * band["places"][end] for band in tab.drawn("lab/run") for end in (0, -1)]
    assert edges == pytest.approx([0, 20, 25, 35], abs=0.1)
    assert stretches("lab/slow") == 3
    tab.open(f"{server.url}#plot=lab/run&plot=lab/slow&{at(9.99, 0.03)}")
    assert (stretches("lab/run"), stretches("lab/slow")) == (2, 0)
    tab.open(f"{server.url}#plot=lab/slow&{at(1.5, 0.1)}")  # between two samples
    assert stretches("lab/slow") == 1

    source.flush({"door": [False, True, False]}, times=SECONDS + np.array([0, 200, 400]))
    source.flush({"out": np.ones(21)}, times=SECONDS + np.r_[-3e6, 0:10, 310:320])
    source.flush({"paced": np.ones(310)}, times=SECONDS + np.r_[0:400:40, 400:403:0.01])
    for number in range(30):
        source.flush({"burst": np.ones(480)}, rate=48_000, time=SECONDS + 20 * number)
        source.flush({"timed": np.ones(480)}, times=SECONDS + 20 * number + np.arange(480) / 48e3)
    source.sync()
    tab.open(
        f"{server.url}#plot=lab/burst&plot=lab/timed&plot=lab/paced&plot=lab/door&{at(-1, 600)}"
    )
    assert [len(of_kind(tab.drawn(f"lab/{name}"), "Band")) for name in ("burst", "timed")] == [
        30,
        30,
    ]
    assert len(of_kind(tab.drawn("lab/burst"), "Scatter")[0]["x"]) == 30
    assert stretches("lab/paced") == 1
    assert of_kind(tab.drawn("lab/door"), "Line")[0]["y"] == [0, 0, 1, 1, 0, None]
    tab.page.mouse.move(*tab.point("lab/paced", 121 / 600))
    expect(tab.value("lab/door")).to_have_text("false")
    tab.open(f"{server.url}#plot=lab/out&{at(100, 100)}")  # within an outage
    assert stretches("lab/out") == 0

    for minute in range(60):
        source.flush({"few": np.full(5, minute)}, times=SECONDS + 60 * minute + np.arange(5) / 100)
    source.sync()
    tab.open(f"{server.url}#plot=lab/few&{at(-1, 3600)}")
    assert of_kind(tab.drawn("lab/few"), "Scatter")[0]["y"] == list(range(60))


def test_the_cursor_reads_crowded_samples_and_small_differences(server, source, tab):
    spiky = np.zeros(1600)
    spiky[801] = 99
    source.flush({"flat": np.zeros(1600), "spiky": spiky}, rate=1, time=START)
    source.flush({"hz": 1e7 + np.tile([-0.001, 0.001], 8000)}, rate=10, time=START)
    source.flush({"same": [1, 2, 3, 4, 5]}, times=SECONDS + np.array([100, 200, 200, 200, 300]))
    source.flush({"huge": [-1.7e308, 1.2345678901234567e308]}, rate=1 / 803, time=START)
    source.sync()
    plots = "plot=lab/flat,lab/spiky&plot=lab/hz&plot=lab/same&plot=lab/huge"
    page = tab.open(f"{server.url}#{plots}&{at(0, 1600)}").page
    page.mouse.move(*tab.point("lab/spiky", 803 / 1600))
    expect(tab.value("lab/spiky")).to_have_text("99")
    expect(tab.value("lab/huge")).to_have_text("1.2345678901234567e+308")
    expect(tab.value("lab/hz")).to_have_text("9999999.999 … 10000000.001")
    page.mouse.move(*tab.point("lab/same", 100 / 1600))
    for value in "12345":
        expect(tab.value("lab/same")).to_have_text(value)
        page.keyboard.press(".")


def test_a_large_array_keeps_its_place_in_time(server, source, tab):
    frames = np.zeros((40, 30_000), "f4")
    frames[20, 15_000] = 1
    source.flush({"line": frames}, rate=1, time=START)
    source.sync()
    (image,) = tab.open(f"{server.url}#plot=lab/line&{at(0, 80)}").drawn("lab/line")
    shades = np.array(image["image"], float).reshape(image["shape"])
    rows, columns = np.nonzero(shades == 1)
    assert columns[[0, -1]] / shades.shape[1] == pytest.approx([20 / 80, 21 / 80], abs=0.005)
    assert rows / len(shades) == pytest.approx(0.5, abs=0.01)
    assert np.isnan(shades[:, shades.shape[1] // 2 + 3 :]).all()
    tab.page.mouse.move(*tab.point("lab/line", 20.5 / 80))
    expect(tab.value("lab/line")).to_have_text("1 at 14986 … 15044")


def test_the_plots_follow_a_ring_that_wraps_is_cleared_or_replaced(server, web, tab):
    def shown(name):
        return [y for line in of_kind(tab.drawn(name), "Line") for y in line["y"] if y is not None]

    web.post("/api/data/lab?archive=3&cache=3", {"x": 0})
    web.post("/api/data/wild", {"x": -1, "time": time.time() + 1800})
    tab.open(f"{server.url}#plot=lab/x&plot=wild/x&span=60s")
    for number in range(1, 6):
        web.post("/api/data/lab", {"x": number})
        expect(tab.value("lab/x")).to_have_text(str(number))
    clear_ring(server, "wild")
    web.post("/api/data/wild", {"x": 7})
    expect(tab.value("wild/x")).to_have_text("7")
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


def test_the_event_list_has_no_repeat_and_no_hole(server, tab):
    held, listed = [], tab.panel("lab/log").locator("li span")

    def hold_back(socket):
        socket.connect_to_server().on_message(lambda message: held.append((socket, message)))

    def deliver():
        until(lambda: tab.page.evaluate("true") and held)  # Playwright listens only during a call
        socket, message = held.pop()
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
    expect(tab.value("lab/log")).to_have_text("200 of 1,000 events")
    tab.button("Play").click()
    newest = tab.panel("lab/log").locator("li span").first
    until(lambda: int(newest.inner_text()) > 1500)
    expect(tab.value("lab/log")).to_have_text(re.compile(r"^200 of (99|1,0)\d+ events"))


def test_ticks_follow_the_clocks_and_the_calendar(server, new_tab):
    page = new_tab(timezone_id="Europe/Berlin").page
    page.goto(server.url)
    ticks = """async ([start, days]) => {
        const main = document.querySelector("script[type=module]").src;
        const { ticksIn } = await import(new URL("ticks.js", main));
        const { View } = await import(new URL("view.js", main));
        const view = Object.assign(new View(), { zone: "local" });
        view.show(BigInt(Date.parse(start)) * 1000000n, days * 864e11);
        const { ticks } = ticksIn(view, 5);
        return ticks.map(({ place, label }) => [Math.round(24 * days * place), label]);
    }"""
    assert page.evaluate(ticks, ["2025-10-25T00:00+02:00", 3]) == [
        [0, "2025-10-25"],
        [24, "2025-10-26"],
        [49, "2025-10-27"],
    ]
    months = page.evaluate(ticks, ["2024-11-15T00:00Z", 365])
    assert [label for _, label in months] == ["2025-01", "2025-04", "2025-07", "2025-10"]


def picture(kind, size):
    PIL.Image.new("RGB", size).save(file := io.BytesIO(), kind)
    return file.getvalue()


def test_each_kind_of_channel_has_its_kind_of_plot(server, source, tab):
    spectra = np.zeros((10, 2048), "f4")
    spectra[:, 701] = 9
    source.register("fft", unit="dB", attributes={"bin_width": 2, "bin_unit": "Hz"})
    samples = {
        "xyz": np.tile([1, 2, 3], (10, 1)),
        "big": np.arange(10) + 2**62,
        "fft": spectra,
        "log": [f"event {number}" for number in range(10)],
        "cam": [picture("PNG", (4, 3))] * 5 + [b"<svg/>"] * 2 + [picture("JPEG", (8, 6))] * 3,
    }
    source.flush(samples, rate=1, time=START)
    source.sync()
    page = tab.page
    page.set_viewport_size({"width": 1280, "height": 1000})
    tab.open(f"{server.url}#{''.join(f'plot=lab/{name}&' for name in samples)}{at(-0.5, 10)}")

    assert [line["y"][0] for line in of_kind(tab.drawn("lab/xyz"), "Line")] == [1, 2, 3]
    (waterfall,) = tab.drawn("lab/fft")
    rows = np.array(waterfall["image"], float).reshape(waterfall["shape"])[:, 100]
    assert rows.argmax() / len(rows) == pytest.approx(701 / 2048, abs=0.02)
    expect(tab.value("lab/fft")).to_have_text("peak 9 dB at 1400 … 1406 Hz")
    events = tab.panel("lab/log").get_by_role("listitem")
    expect(events).to_have_text([f"12:00:0{n}.000event {n}" for n in reversed(range(10))])
    image = tab.panel("lab/cam").get_by_role("img")
    expect(image).to_have_js_property("naturalWidth", 8)

    page.mouse.move(*tab.point("lab/big", 0.36))
    expect(tab.value("lab/big")).to_have_text(str(2**62 + 3))
    expect(tab.value("lab/log")).to_have_text("event 3")
    expect(image).to_have_js_property("naturalWidth", 4)
    page.mouse.move(*tab.point("lab/big", 0.56))
    expect(tab.value("lab/cam")).to_have_text(
        "6 B at 2025-03-01 12:00:05.000, and not a JPEG or PNG picture"
    )


def test_users_text_stays_text(server, source, tab):
    markup = "<img src=x onerror=alert(1)>, $$a$$ &plot=#%"
    source.register(markup, unit=markup, description=markup)
    source.register("fft", attributes={"bin_unit": markup, "bin_width": markup})
    source.flush({markup: 1, "log": markup, "fft": np.ones(20)})
    source.sync()
    page = tab.page
    page.goto(server.url)
    for name in (markup, "log", "fft"):
        tab.button(f"lab/{name}").click()
    tab.address("plot=lab/fft")
    page.reload()
    expect(tab.value(f"lab/{markup}")).to_have_text(f"1 {markup}")
    expect(tab.panel("lab/log").get_by_role("listitem")).to_contain_text(markup)
    expect(tab.value("lab/fft")).to_contain_text(markup)
    page.goto(f"{server.url}#<img src=x>&plot=lab/%ZZ&span=soon&plot=lab/later")
    expect(page.locator("#notice")).to_contain_text("plot=lab/%ZZ, span=soon")
    expect(tab.panel("lab/later")).to_contain_text("Waiting for this channel")
    assert page.locator("img").count() == 1  # the logo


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


@pytest.mark.parametrize("config", [tokens(root={"admin": "*"}, desk={"read": "lab"})], ids=[""])
def test_a_token_is_asked_for_and_serves_live_plots_and_downloads(server, tab):
    page = tab.page
    with rbnb.Source("lab", server, token=secret("root")) as source:
        source.flush({"x": 1})
        page.goto(f"{server.url}#plot=lab/x")
        page.get_by_label("Token", exact=True).fill("wrong")
        tab.button("Connect").click()
        expect(page.get_by_role("dialog")).to_contain_text("does not know that token")
        page.get_by_label("Token", exact=True).fill(secret("desk"))
        tab.button("Connect").click()
        tab.settle()
        source.flush({"x": 2})
        expect(tab.value("lab/x")).to_have_text("2")
    page.select_option("#format", "wav")
    tab.button("Download").click()
    expect(page.locator("#notice")).to_contain_text("'lab/x' has no one rate")
    page.select_option("#format", "npy")
    with page.expect_download() as download:
        tab.button("Download").click()
    assert np.load(download.value.path())["lab/x"].tolist() == [1, 2]
    assert secret("desk") not in page.url + download.value.url
    tab.forgive("status of 401", "status of 400")


def test_the_demo_on_a_phone_in_both_themes(server, new_tab):
    with Simulation(server):
        pass
    phone = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
    tab = new_tab(color_scheme="dark", **phone).open(server.url)
    page = tab.page
    kinds = [tab.drawn(name)[0]["kind"] for name in ("mic", "spectrum", "wind", "event")]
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
