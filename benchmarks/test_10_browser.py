"""The plot page in headless Chromium, which draws without a GPU and shares the server's cores."""

import threading
import time

import numpy as np
import psutil
import pytest

import rbnb
from benchmarks.archives import START
from tests.browser import Tab, chromium
from tests.processes import ServerProcess

RATE, FRAME, CHANNELS = 48_000, 960, 8
NAMES = [f"c{number}" for number in range(CHANNELS)]
STRETCH_SECONDS, STRETCHES = 10, 12

COUNT_REDRAWS = """() => {
    window.redraws = Bokeh.index.roots.filter((each) => each.frame).map((view, index) => {
        view.repainted.connect(() => redraws[index]++);
        return 0;
    });
}"""
# Resolves to the milliseconds from the start of the navigation until a band has been painted.
NOTE_OPENING = """window.opened = new Promise((done) => {
    setTimeout(() => done(null), 30_000);
    const look = () => {
        const ready = document.getElementById("plots")?.ariaBusy === "false";
        const drawn = ready && Bokeh.index.roots.filter((each) => each.frame).some((view) =>
            view.model.renderers.some((each) => each.stretches?.length));
        requestAnimationFrame(drawn ? () => setTimeout(() => done(performance.now())) : look);
    };
    look();
});"""


@pytest.fixture
def served(stack, tmp_path):
    return stack.enter_context(ServerProcess(tmp_path, http="127.0.0.1:0"))


@pytest.fixture
def tab(stack):
    tab = Tab(stack.enter_context(chromium()))
    yield tab
    assert tab.errors == []


def sound(seconds):
    """Return tones in noise, so that no band has a smooth edge, which is quicker to draw."""
    moments = np.arange(seconds * RATE)[:, np.newaxis] / RATE
    tones = np.sin(2 * np.pi * 110 * moments * np.arange(1, CHANNELS + 1)) * np.sin(np.pi * moments)
    return (tones + np.random.default_rng(0).normal(0, 0.2, tones.shape)).astype(np.float32)


def play(address, stopped):
    frames, began = sound(2).reshape(-1, FRAME, CHANNELS), time.monotonic()
    with rbnb.Source("rig", address, max_age="1min") as source:
        for number in range(10**9):
            if stopped.wait(began + number * FRAME / RATE - time.monotonic()):
                return
            source.flush(frames[number % len(frames)], channels=NAMES, rate=RATE)


def browser_megabytes(tab):
    """Return the JavaScript heap after a collection, and all of Chromium's private memory."""
    session = tab.context.new_cdp_session(tab.page)
    session.send("HeapProfiler.collectGarbage")
    heap = session.send("Runtime.getHeapUsage")
    children = psutil.Process().children(recursive=True)
    own = sum(each.memory_full_info().uss for each in children if "chrom" in each.name())
    return (heap["usedSize"] + heap.get("backingStorageSize", 0)) / 1e6, own / 1e6


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("how", "joint"), [("in one plot", ","), ("in eight plots", "&plot=")])
def test_browser_live(benchmark, report, served, tab, stack, how, joint):
    stopped = threading.Event()
    player = threading.Thread(target=play, args=(served.address, stopped))
    player.start()
    stack.callback(player.join)
    stack.callback(stopped.set)
    with rbnb.Sink(served) as sink:
        sink.request("rig/c0", reference="oldest", duration=10, wait=30)
    tab.page.set_viewport_size({"width": 1280, "height": 1024})
    tab.open(f"{served.url}#plot={joint.join(f'rig/{name}' for name in NAMES)}&span=10s")
    tab.page.evaluate(COUNT_REDRAWS)
    rates, memory = [], []

    def stretch():
        began = tab.page.evaluate("redraws.fill(0) && performance.now()")
        tab.page.wait_for_timeout(1000 * STRETCH_SECONDS)
        least, now = tab.page.evaluate("[Math.min(...redraws), performance.now()]")
        rates.append(1000 * least / (now - began))
        (band, *_) = tab.drawn("rig/c7")
        assert band["places"][0] < 0.02 and band["places"][-1] > 0.95
        memory.append(browser_megabytes(tab))

    benchmark.pedantic(stretch, rounds=STRETCHES)
    report(f"8 channels at 48 kHz, live {how}", "redraws/s", rates, ("at least", 30))
    third = STRETCHES // 3
    for what, sizes in zip(
        ("JavaScript", "all of Chromium"), zip(*memory, strict=True), strict=True
    ):
        thirds = {"rbnb": list(sizes[-third:]), "the second third": list(sizes[third:-third])}
        report(f"The same: {what} in the last third", "MB", thirds, ("at most", 1.1))


def test_browser_opening(benchmark, report, served, tab):
    second = (sound(1)[:, 0] * 5000).astype(np.int16)
    with rbnb.Source("tape", served, archive="all") as source:
        for number in range(3600):
            source.flush({"mic": second}, rate=RATE, time=None if number else START)
    page, seconds = tab.page, {"picked": [], "reloaded": [], "with an empty cache": []}
    tab.context.add_init_script(NOTE_OPENING)

    def opened(page):
        return page.evaluate("opened") / 1000

    def three_ways():
        page.goto("about:blank")
        page.goto(served.url)
        pick = tab.button("tape/mic")
        began = pick.evaluate("(pick) => { pick.click(); return performance.now(); }") / 1000
        seconds["picked"].append(opened(page) - began)
        address = tab.address("plot=tape/mic")
        page.reload()
        seconds["reloaded"].append(opened(page))
        fresh = Tab(tab.context.browser)
        fresh.context.add_init_script(NOTE_OPENING)
        fresh.page.goto(address)
        seconds["with an empty cache"].append(opened(fresh.page))
        fresh.context.close()

    benchmark.pedantic(three_ways, rounds=7)
    (band,) = tab.drawn("tape/mic")
    assert max(band["high"]) == second.max()
    for how, times in seconds.items():
        what = "picked in the tree" if how == "picked" else f"by its address, {how}"
        report(f"An hour of audio, {what}", "s", times, ("at most", 0.5))
