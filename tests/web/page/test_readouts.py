"""Readouts, labels and downloads say what the picture shows."""

import csv
import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.page.plots import PHONE, SECONDS, START, at, of_kind, picture


def test_values_show_their_age_once_nothing_comes(server, source, tab):
    now = time.time()
    source.flush({"x": np.ones(100), "fft": np.ones((100, 20))}, rate=10, time=now - 30)
    source.flush({"slow": [1, 2, 3]}, times=now - np.array([140, 80, 20]))
    source.sync()
    tab.open(f"{server.url}#plot=lab/x&plot=lab/fft&plot=lab/slow&span=300s")
    expect(tab.value("lab/x")).to_have_text(re.compile(r"^1, \d+ s ago$"))
    expect(tab.value("lab/fft")).to_have_text(re.compile(r"^peak 1 at 0, \d+ s ago$"))
    expect(tab.value("lab/slow")).to_have_text("3")  # its next sample is not due yet

    source.close()
    server.stop()
    expect(tab.page.locator("#state")).to_have_text("no link")
    for aging in (tab.value("lab/x"), tab.button("lab/x").locator(".age")):
        expect(aging).not_to_have_text(aging.inner_text())
    server.start()
    tab.forgive("net::ERR_", "WebSocket connection to", "status of 503")


def test_a_click_or_the_pointer_reads_that_very_event(server, source, tab):
    source.flush({"log": [f"event {number}" for number in range(1000)]}, rate=1, time=START)
    source.flush({"twins": ["one", "two", "three"]}, times=[SECONDS + 900] * 3)
    source.sync()
    page = tab.open(f"{server.url}#plot=lab/log&plot=lab/twins&{at(0, 1000)}").page
    for number in (900, 300):  # the list does not reach back to the second
        page.mouse.click(*tab.point("lab/log", number / 1000))
        expect(tab.value("lab/log")).to_have_text(f"event {number}")
    page.get_by_text("event 900", exact=True).click()
    expect(tab.settle().value("lab/log")).to_have_text("event 900")
    expect(page.locator("#moment")).to_have_text("2025-03-01 12:15:00 UTC")
    page.keyboard.press(",")
    expect(tab.value("lab/log")).to_have_text("event 899")
    tab.panel("lab/twins").get_by_role("listitem").get_by_text("two").click()
    expect(tab.settle().value("lab/twins")).to_have_text("two")


def test_the_pointer_reads_the_stripe_or_the_picture_under_it(server, source, tab):
    source.flush({"fft": np.outer(np.arange(10), np.ones(20))}, rate=1, time=START)
    source.flush({"cam": [picture("PNG", (n + 1, 1)) for n in range(10)]}, rate=1, time=START)
    source.sync()
    page = tab.open(f"{server.url}#plot=lab/fft&plot=lab/cam&{at(0, 12)}").page
    for second, text in ((3.9, "^3 at"), (9.9, "^9 at"), (10.5, "^\N{EN DASH}$")):
        page.mouse.move(*tab.point("lab/fft", second / 12))
        expect(tab.value("lab/fft")).to_have_text(re.compile(text))
    page.mouse.move(*tab.point("lab/cam", 4.98 / 12))
    expect(tab.value("lab/cam")).to_contain_text("12:00:05.000")


@pytest.mark.parametrize("bins", [513, 8193])
def test_a_waterfall_names_the_bin_of_its_peak(server, source, tab, bins):
    width = 44_100 / 2 / (bins - 1)
    spectra = np.zeros((3, 2, bins), "f4")
    spectra[:, 0, round(1000 / width)] = 1
    spectra[:, 0, round(1000 / width) - 1] = np.nan
    source.register("fft", attributes={"bin_width": width, "bin_unit": "Hz"})
    source.flush({"fft": spectra}, rate=1000, time=time.time() - 1)
    source.sync()

    def expect_peak(value, row, hertz):
        pattern = re.compile(rf"^peak {value} at \[{row}\] ([\d.]+) Hz ±([\d.]+)")
        expect(tab.value("lab/fft")).to_have_text(pattern)
        middle, half = map(float, pattern.match(tab.value("lab/fft").inner_text()).groups())
        assert half == pytest.approx(width / 2, rel=0.01) and abs(middle - hertz) <= half

    tab.open(f"{server.url}#plot=lab/fft&span=1d")
    expect_peak(1, 0, 1000)
    spectra[1, 1, round(5000 / width)] = 2
    source.flush({"fft": spectra}, rate=1000)
    expect_peak(2, 1, 5000)


def test_nothing_is_cut_off_a_number_on_a_phone(server, source, new_tab):
    name = "concentration_of_dissolved_oxygen_at_the_northern_inlet"
    source.register(name, unit="mol/m³")
    tiny = -1.2345678e-12 * (1 + np.arange(11) / 500)
    source.flush(
        {name: tiny, "plain": np.arange(11), "xyz": np.outer(tiny, [1, 2, 3])}, rate=1, time=START
    )
    source.sync()
    tab = new_tab(**PHONE).open(f"{server.url}#plot=lab/{name}&plot=lab/plain&{at(0, 10)}")

    def is_whole(value):
        box = value.bounding_box()
        fits = value.evaluate("each => each.scrollWidth <= each.clientWidth")
        return fits and box["x"] + box["width"] <= 360

    tab.page.touchscreen.tap(*tab.point("lab/plain", 0.5))
    expect(tab.value(f"lab/{name}")).to_contain_text(f"{-tiny[5]}".replace("e-12", "e-12 mol/m³"))
    assert is_whole(tab.value(f"lab/{name}"))
    # The long labels of one value axis must not push its plot out of line with the cursor.
    cursor = tab.page.locator("#cursor").bounding_box()["x"]
    middles = [tab.point(each, 0.5)[0] for each in (name, "lab/plain")]
    assert middles == pytest.approx([cursor, cursor], abs=1)
    tab.button("Channels").tap()
    expect(value := tab.button("lab/xyz").locator(".value")).to_contain_text("e-12")
    assert is_whole(value)


def test_a_time_with_no_date_is_on_the_day_in_view(server, source, tab):
    source.flush({"x": 1}, time=SECONDS - 10**6)
    source.sync()

    def dated(route):
        reply = route.fetch()
        route.fulfill(
            response=reply, headers=reply.headers | {"date": "Mon, 03 Mar 2025 07:00:00 GMT"}
        )

    tab.page.route(re.compile("/(api|page/(trace|about))"), dated)
    for end, typed, day in (
        ("2025-03-02T02:00Z", "22:30", "2025-03-01"),
        ("2025-03-02T02:01Z", "01:30", "2025-03-02"),
        ("2025-03-01T20:00Z", "01:30", "2025-03-01"),
        ("2025-03-03T07:00Z", "22:30", "2025-03-02"),  # by the server's clock, today's is to come
    ):
        tab.open(f"{server.url}#plot=lab/x&span=6h&end={end}")
        tab.page.get_by_label("Go to a time").fill(typed)
        tab.page.keyboard.press("Enter")
        expect(tab.page.locator("#moment")).to_have_text(f"{day} {typed}:00 UTC")
    tab.page.unroute_all(behavior="ignoreErrors")


def test_the_samples_on_both_edges_are_shown_and_downloaded(server, source, tab):
    source.flush({"x": np.arange(9), "log": list("abcdefghi")}, rate=1, time=START)
    source.sync()
    tab.open(f"{server.url}#plot=lab/x&plot=lab/log&{at(2, 3)}")
    with tab.page.expect_download() as download:
        tab.button("Download").click()
    with download.value.path().open(newline="") as file:
        rows = list(csv.DictReader(file))
    (dots,) = of_kind(tab.drawn("lab/x"), "Scatter")
    assert [int(row["lab/x"]) for row in rows] == dots["y"] == [2, 3, 4, 5]
    listed = tab.panel("lab/log").locator("li span").all_inner_texts()
    assert [row["lab/log"] for row in rows] == listed[::-1]
    expect(tab.value("lab/x")).to_have_text("5")
