"""Helpers that drive the plot page in Chromium, through Playwright, for tests and benchmarks."""

import io
import re
import shutil
from contextlib import contextmanager

import numpy as np
import PIL.Image
import PIL.ImageColor
from playwright.sync_api import expect, sync_playwright

from tests.processes import need, until

expect.set_options(timeout=30_000)

# Each context gets a window, whose toolbar and address list are web pages too, even when headless.
# They cost a quarter of the CPU. The flag replaces Playwright's own, so its features follow ours.
_UNWANTED = """
    InitialWebUI PreloadTopChromeWebUI WebUIOmniboxAimPopup WebUIOmniboxFullPopup WebUIOmniboxPopup
    WebUIReloadButton SpareRendererForSitePerProcess
    AimEnabled AvoidCorsURLLoaderRestartOnRedirect AvoidUnnecessaryBeforeUnloadCheckSync
    DestroyProfileOnBrowserClose HttpsFirstBalancedModeAutoEnable HttpsUpgrades LensOverlay
    MediaRouter NetworkTimeServiceQuerying OptimizationHints PaintHolding PreconnectToSearch
    SuppressFullscreenFromUnfocusedView TcpPortRandomizationWin ThirdPartyStoragePartitioning
"""
_VIEW = "Bokeh.index.roots.find((each) => each.frame && panel.contains(each.el))"
# What a panel has handed to Bokeh, by the kind of glyph. NaN, which lifts the pen, becomes null.
_DRAWN = """panel => {
    const plain = (column) => Array.from(column, (each) => (Number.isNaN(each) ? null : each));
    if (!VIEW) return [];  // between two figures
    return VIEW.model.renderers.filter((each) => each.visible).flatMap((each) => {
        if (!each.glyph) return each.stretches?.map((part) => ({ kind: "Band", ...part })) ?? [];
        const { x, y, image } = each.data_source.data;
        const columns = image ? { image: plain(image[0]), shape: image[0].shape } : { x: plain(x) };
        return { kind: each.glyph.type, ...columns, y: y && plain(y) };
    });
}""".replace("VIEW", _VIEW)
_FRAME = """panel => {
    const [{ x, y }, { bbox }] = [VIEW.el.getBoundingClientRect(), VIEW.frame];
    const { start, end } = VIEW.model.y_range;
    const box = { x: x + bbox.x, y: y + bbox.y, width: bbox.width, height: bbox.height };
    return [box, end, start];
}""".replace("VIEW", _VIEW)
_COLOUR = "value => value.parentNode.firstChild.style.getPropertyValue('--colour')"
_TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextmanager
def chromium():
    need("chromium")
    with sync_playwright() as playwright:
        flags = [
            "--disable-gpu",
            "--disable-quic",
            "--disable-features=" + ",".join(_UNWANTED.split()),
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield browser
        browser.close()


class Tab:
    """The plot page in a browser context of its own. `errors` collects its errors and warnings."""

    def __init__(self, browser, **options):
        self.context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options)
        self.page = page = self.context.new_page()
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._heard)

    def _heard(self, message):
        if message.type in ("error", "warning"):
            self.errors.append(message.text)

    def open(self, url):
        self.page.goto(url)
        return self.settle()

    def settle(self):
        """Wait until the plots show what the view asks for."""
        expect(self.frames().page.locator("#plots")).to_have_attribute("aria-busy", "false")
        return self.frames()

    def frames(self):
        """Wait for two animation frames, so that the page has drawn."""
        self.page.evaluate(_TWO_FRAMES)
        return self

    def next_of(self, held):
        """Wait until a Playwright route handler has put something in this list, and pop it."""
        until(lambda: self.page.evaluate("true") and held)  # Playwright listens only during a call
        return held.pop()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def panel(self, name):
        return self.page.get_by_role("region", name=name)

    def value(self, label):
        return self.page.get_by_role("status", name=label, exact=True)

    def expect_live(self, label, pattern):
        """Wait for a live value to match. On a slow machine the page may show its age too."""
        expect(self.value(label)).to_have_text(re.compile(f"^{pattern}(, .+ ago)?$"))

    def drawn(self, name):
        """Return the glyphs and data that a panel has handed to Bokeh."""
        return self.panel(name).evaluate(_DRAWN)

    def painted(self, name):
        """Read a channel's trace back from a screenshot, as an array of pixel columns.

        A pixel in the channel's colour has its value on the value axis, and any other is NaN.
        """
        box, top, bottom = self.panel(name).evaluate(_FRAME)
        colour = PIL.ImageColor.getrgb(self.value(name).evaluate(_COLOUR))
        image = PIL.Image.open(io.BytesIO(self.page.screenshot(clip=box, scale="css")))
        # A thin line is blended with the white behind it, so only the hue is compared.
        inks, ink = 255.0 - np.asarray(image.convert("RGB")), 255.0 - np.array(colour)
        shares = inks @ ink / (ink @ ink)
        others = np.linalg.norm(inks - shares[..., np.newaxis] * ink, axis=2)
        values = top + (bottom - top) * (np.arange(image.height) + 0.5) / image.height
        return np.where((shares > 0.3) & (others < 20), values[:, np.newaxis], np.nan).T

    def frame(self, name):
        """Return the box, in page coordinates, of a panel's plot area."""
        return self.panel(name).evaluate(_FRAME)[0]

    def point(self, name, place):
        """Return the page coordinates of a place in a panel, from 0 (left) to 1 (right)."""
        box = self.frame(name)
        return box["x"] + place * box["width"], box["y"] + box["height"] / 2

    def address(self, *parts):
        """Wait until the page's URL contains all these parts, and return it."""
        for part in parts:
            expect(self.page).to_have_url(re.compile(re.escape(part)))
        return self.page.url

    def forgive(self, *texts):
        """Drop errors that contain these texts, since the browser logs every failed request."""
        self.errors[:] = [each for each in self.errors if not any(text in each for text in texts)]
