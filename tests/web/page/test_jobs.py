"""The dialog of jobs and agents."""

import pytest
from playwright.sync_api import expect

import rbnb
from tests.tokens import secret, tokens
from tests.web.page.plots import START

MARKUP = "<img src=x onerror=alert(1)>"
# It writes its metadata, and then what comes through a pipe, with which it fails.
AGENT = f"""
name = "{MARKUP}"
[tasks.talk]
command = ["sh", "-c", "echo $RBNB_JOB_META_NOTE; mkfifo pipe; cat pipe >&2; exit 1"]
resources = 60
retries = 0
"""


def rows(tab):
    return tab.page.locator("#jobs-list button")


def test_a_job_is_followed_as_text_without_losing_the_users_place(
    server, queue, start_agent, tmp_path, tab
):
    page, agent = tab.page, start_agent(AGENT)
    queue.add("talk", {"note": MARKUP})
    assert MARKUP in next(queue.follow(1))
    queue.add("talk")
    page.clock.install()
    page.goto(server.url)
    tab.button("Jobs").click()
    expect(rows(tab).first).to_contain_text(f"agent '{MARKUP}' has 40 free")
    expect(page.locator("#agents li")).to_contain_text(f"{MARKUP}online40 of 100 resources free")
    rows(tab).first.press("ArrowDown")
    page.keyboard.press("Enter")
    output = page.get_by_role("group", name="Output")
    expect(output).to_have_text(MARKUP)
    expect(page.locator("#job-metadata")).to_have_text(f"note{MARKUP}")
    expect(tab.button("Retry")).to_be_disabled()
    expect(tab.button("Plot window")).to_be_hidden()

    output.evaluate("box => getSelection().setBaseAndExtent(box.firstChild, 0, box.firstChild, 4)")
    queue.cancel(2)
    (tmp_path / "agent.toml").write_text(f'"{MARKUP}" = 1')
    agent.reload()
    (tmp_path / "pipe").write_text(f"<b>{MARKUP}")
    queue.wait(1, 30)
    page.clock.fast_forward(1000)
    expect(page.locator("#job-state")).to_have_text("failed")
    expect(rows(tab).last).to_contain_text(f"exit status 1: <b>{MARKUP}")
    expect(page.locator("#agents .problem")).to_contain_text(MARKUP)
    assert output.text_content() == f"{MARKUP}\n<b>{MARKUP}"
    assert page.evaluate("getSelection().toString()") == "<img"
    expect(rows(tab).last).to_be_focused()
    assert page.locator("#job-history .state").all_inner_texts()[-2:] == ["running", "failed"]
    assert page.locator("img").count() == 1  # the logo
    with page.expect_download() as download:
        tab.button("Download all").click()
    assert download.value.path().read_text() == queue.log(1)

    page.keyboard.press("u")  # which is for the plots
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(tab.button("UTC")).to_be_visible()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.clock.fast_forward(5000)
    tab.frames()
    assert not [url for url in asked if "/jobs" in url or "/agents" in url]


def test_a_long_list_on_a_phone_and_a_plot_of_a_window(server, source, queue, new_tab):
    source.flush({"x": 1, "y": 2}, time=START)
    source.sync()
    for _ in range(100):
        queue.add("nothing")
    queue.add("look", channels="lab/*", start=START, duration=2)
    tab = new_tab(viewport={"width": 360, "height": 740})
    page = tab.page
    page.clock.install()
    page.goto(f"{server.url}#jobs=failed")
    expect(page.locator("#jobs-none")).to_have_text("There are no failed jobs.")
    expect(page.locator("#agents")).to_contain_text("None to show")
    page.get_by_label("State of the jobs").select_option("waiting")
    expect(rows(tab)).to_have_count(100)
    expect(page.locator("#jobs-cut")).to_contain_text("Only the newest 100")
    assert page.locator("#jobs-scroll").evaluate("box => box.scrollWidth") <= 360

    rows(tab).first.click()
    tab.button("Cancel job").press("Enter")
    expect(page.locator("#job-state")).to_have_text("cancelled")
    expect(tab.button("Cancel job")).to_be_focused()
    tab.button("Retry").click()
    expect(page.locator("#job-reason")).to_contain_text("it was retried")
    tab.button("Plot window").click()
    assert tab.address("plot=").endswith("#plot=lab/x&plot=lab/y&span=2s&end=2025-03-01T12:00:02Z")
    expect(tab.panel("lab/y")).to_be_visible()
    page.go_back()
    tab.address("jobs=waiting&job=101")
    expect(rows(tab)).to_have_count(100)
    tab.button("Back to the list").click()
    expect(rows(tab).first).to_be_focused()

    middle = page.locator("#jobs-list [value='50']")
    middle.focus()
    place = middle.bounding_box()
    queue.add("newer")
    page.clock.fast_forward(1000)
    expect(rows(tab).first).to_contain_text("newer")
    expect(middle).to_be_focused()
    assert middle.bounding_box() == pytest.approx(place, abs=1)


TOKENS = tokens(root={"submit": "*"}, watcher={"read": "_jobs"})


@pytest.mark.parametrize("config", [TOKENS], ids=[""])
def test_a_refusal_and_a_lost_server_are_told(server, tab):
    with rbnb.Jobs(server, token=secret("root")) as queue:
        queue.add("work")
    page = tab.page
    page.clock.install()
    page.goto(f"{server.url}#job=2")
    page.get_by_label("Token", exact=True).fill(secret("watcher"))
    tab.button("Connect").click()
    expect(page.locator("#job-trouble")).to_have_text("There is no job 2.")
    rows(tab).click()
    tab.button("Cancel job").click()
    refusal = page.locator("#job-refusal")
    expect(refusal).to_have_text("Token 'watcher' has no submit right on task 'work'.")

    server.stop()
    tab.button("Cancel job").click()
    expect(refusal).to_contain_text("The server d")  # whether or not the page had noticed
    expect(page.locator("#jobs-trouble")).to_contain_text("The link to the server is lost")
    tab.button("Cancel job").click()
    expect(refusal).to_contain_text("nothing was sent")
    server.start()
    page.clock.fast_forward(2000)
    expect(page.locator("#jobs-trouble")).to_be_hidden()
    tab.forgive("status of 40", "status of 503", "net::ERR_")


def test_a_short_window_is_shown_and_a_terminals_codes_are_not(
    server, source, queue, start_agent, tab
):
    start_agent(r"""tasks.bar.command = ['printf', '\033[31m10%%\r50%%\033[0m']""")
    source.flush({"x": 0}, time=0)
    source.sync()
    job = queue.add("bar", channels="lab/x", start=0, end=9)
    tab.page.goto(f"{server.url}#jobs=all&job={job.id}")
    expect(tab.page.get_by_role("dialog")).to_contain_text("lab had not reached its end")
    output = tab.page.get_by_role("group", name="Output")
    expect(output).to_contain_text("50%")
    assert output.text_content() == "10%\n50%"
