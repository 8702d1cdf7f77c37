"""Tokens and users' text in the page."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import rbnb
from tests.tokens import secret, tokens
from tests.web.page.plots import START, at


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
    tab.expect_live(f"lab/{markup}", re.escape(f"1 {markup}"))
    expect(tab.panel("lab/log").get_by_role("listitem")).to_contain_text(markup)
    expect(tab.value("lab/fft")).to_contain_text(markup)
    page.goto(f"{server.url}#<img src=x>&plot=lab/%ZZ&span=soon&plot=lab/later")
    expect(page.locator("#notice")).to_contain_text("plot=lab/%ZZ, span=soon")
    expect(tab.panel("lab/later")).to_contain_text("Waiting for this channel")
    assert page.locator("img").count() == 1  # the logo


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
        tab.expect_live("lab/x", "2")
    page.select_option("#format", "wav")
    tab.button("Download").click()
    expect(page.locator("#notice")).to_contain_text("'lab/x' has no one rate")
    page.select_option("#format", "npy")
    with page.expect_download() as download:
        tab.button("Download").click()
    assert np.load(download.value.path())["lab/x"].tolist() == [1, 2]
    assert secret("desk") not in page.url + download.value.url
    tab.forgive("status of 401", "status of 400")


@pytest.mark.parametrize("heir", ["new", "old"], ids=["another token", "fewer rights"])
def test_nothing_stays_that_only_the_former_rights_allowed(server, config, tab, heir):
    config.update(tokens(old={"admin": "*", "submit": "*"}))
    server.restart()
    with rbnb.Source("vault", server, token=secret("old")) as source:
        source.flush({"log": "classified event"}, time=START)
    with rbnb.Jobs(server, token=secret("old")) as queue:
        queue.add("classified", {"note": "classified"}, channels="vault/log")
    page = tab.page

    def connect(name):
        page.get_by_label("Token", exact=True).fill(secret(name))
        tab.button("Connect").click()

    page.goto(f"{server.url}#plot=vault/log&{at(-1, 2)}&job=1")
    connect("old")
    for part in ("#jobs-list", "#job-metadata", "#stack", "#tree"):
        expect(page.locator(part)).to_contain_text("classified")
    config.update(tokens(**{heir: {"read": "lab"}}))
    server.restart()
    if heir == "new":
        expect(page.locator("#login")).to_contain_text("does not know that token")
        assert "classified" not in page.locator("body").text_content()
        connect("new")
    expect(page.locator("#job-trouble")).to_have_text("There is no job 1.")
    expect(page.locator("body")).not_to_contain_text("classified", use_inner_text=True)
    tab.forgive("status of 40", "status of 503", "net::ERR_")
