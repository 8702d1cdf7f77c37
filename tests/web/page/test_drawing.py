"""What the page draws and reads out for a window."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.page.plots import SECONDS, START, at, of_kind, picture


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
    expect(tab.value("lab/line")).to_have_text("1 at 15000")


def test_ticks_follow_the_clocks_and_the_calendar(server, new_tab):
    page = new_tab(timezone_id="Europe/Berlin").page
    page.goto(server.url)
    ticks = """async ([start, days]) => {
        const main = document.querySelector("script[type=module]").src;
        const { ticksIn } = await import(new URL("plot/time_ticks.js", main));
        const { View } = await import(new URL("view/view.js", main));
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
    assert rows.max() == 1  # the top of the colour scale
    assert rows.argmax() / len(rows) == pytest.approx(701 / 2048, abs=0.02)
    expect(tab.value("lab/fft")).to_have_text("peak 9 dB at 1402 Hz ±1")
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
