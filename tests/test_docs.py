"""The examples in the README and in docs/ work, and their links lead somewhere."""

import os
import re
import shlex
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import text_format

import rbnb
from rbnb.bridge.graph import pipeline_file
from rbnb.config.server import KEYS, parse_config
from rbnb.jobs.agent.agent import Agent
from rbnb.jobs.agent.config import KEYS as AGENT_KEYS
from rbnb.server.telemetry.status import METRIC_UNITS
from rbnb.wire import rbnb_pb2, rbnb_pb2_grpc
from rbnb.wire.endpoint import resolve
from tests.doc_examples import FENCE, ROOT, archive_reader, examples
from tests.processes import RBNB, need, run, until

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def prose(path):
    return FENCE.sub("", path.read_text("utf-8"))


def links(path):
    return re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(path))


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def output_of(code, server, folder, may_log=""):
    result = run([sys.executable, "-c", code], server.address, cwd=folder)
    assert (result.returncode, re.sub(may_log, "", result.stderr)) == (0, "")
    return result.stdout.splitlines()


def test_the_readme_pushes_follows_and_requests(server, tmp_path):
    push, read, compute = examples("README.md", "python")
    output_of(push, server, tmp_path)
    *readings, window, loudest = output_of(read, server, tmp_path)
    assert [line.split(" ", 1)[1] for line in readings] == ["21.5 °C", "21.6 °C", "21.8 °C"]
    assert window == "12000 samples at 48000 Hz"
    assert re.fullmatch(r"loudest at 20\d\d-[-\dT:.]+", loudest)
    assert output_of(compute, server, tmp_path) == ["[43.6]"]


def test_the_readme_bridges_programs(server):
    for line in examples("README.md", "sh")[-1].splitlines():
        result = run([*RBNB, *shlex.split(line)[1:]], server.address)
        assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.split() == ["1", "4", "9", "16", "25"]


def test_the_curl_examples(nowhere):
    need("curl")
    scripts = [examples("README.md", "sh")[-2], *examples("docs/reference/http.md", "sh")]
    with rbnb.Server(http="127.0.0.1:0") as server:
        answers = [
            run([*shlex.split(line), "--fail", "--silent", "--noproxy", "*"], nowhere, check=True)
            for line in "".join(scripts).replace("http://127.0.0.1:3334/", server.url).splitlines()
        ]
    assert re.fullmatch(r"time,shed/temp\n20\S+Z,21.5\n", answers[1].stdout)
    assert [answers[-1].stdout] == examples("docs/reference/http.md", "json")


def test_the_pipeline_example_is_valid_and_every_key_is_explained(tmp_path):
    (tmp_path / "pipeline.toml").write_text(*examples("docs/reference/pipelines.md", "toml"))
    (tmp_path / "spectrum.py").symlink_to(ROOT / "clients/tone_to_spectrum/spectrum.py")
    assert len(pipeline_file.load_pipeline(tmp_path / "pipeline.toml", {"ring": {}})) == 3
    page = prose(ROOT / "docs/reference/pipelines.md")
    assert [
        key for keys in pipeline_file.KEYS.values() for key in keys if f"`{key}`" not in page
    ] == []


def test_the_module_example_repeats(cli, source, sink):
    source.flush({"x": b"ab"})
    source.sync()
    Path("repeat.py").write_text(*examples("docs/reference/taskbus.md", "python"))
    pins = ["--in", "word=lab/x", "--out", "words=a/b", "--start", "oldest"]
    assert cli("bridge", "module", "repeat.py", "--set", "times=3", *pins) == (0, "", "")
    assert sink.request("a/b")["a/b"].values.tolist() == [b"ababab"]


def test_the_api_page_runs_as_one_program(server, tmp_path):
    refusal = "source 'rig' goes on, but the server refused a frame: .*\n"
    output_of("\n".join(examples("docs/reference/python.md", "python")), server, tmp_path, refusal)
    rows = (tmp_path / "event.csv").read_text().splitlines()
    assert rows[1] == "2025-03-01T12:00:00.000000000Z,1.0,1.0,21.5"


@pytest.mark.parametrize("page", ["concepts", "clocks"])
def test_the_opening_example_runs(page, server, tmp_path):
    (program,) = examples(f"docs/reference/{page}.md", "python")
    assert output_of(program, server, tmp_path) == []


def test_the_spool_example_keeps_its_frame_for_the_next_run(server, sink, tmp_path):
    (program,) = examples("docs/reference/spool.md", "python")
    server.stop()
    assert run([sys.executable, "-c", program], server.address, cwd=tmp_path).returncode == 0
    server.start()
    output_of(program, server, tmp_path)
    assert sink.request("buoy/wave", last="inf")["buoy/wave"].values.tolist() == [1.2, 1.2]


@pytest.mark.parametrize("page", ["plugins", "corrections"])
def test_the_page_runs_as_one_program(page, server, tmp_path):
    program = "\n".join(examples(f"docs/reference/{page}.md", "python"))
    assert output_of(program, server, tmp_path) == []


def test_the_examples_of_corrections_work_as_commands(cli, server):
    for name, channels in {"rig": ["load", "tmep", "junk"], "wx": ["temp"]}.items():
        with rbnb.Source(name, server) as source:
            source.flush(dict.fromkeys(channels, 1.0), time="2025-03-01T12:00Z")
    [script] = [each for each in examples("docs/reference/cli.md", "sh") if "rbnb channel" in each]
    said = [cli(*shlex.split(line)[1:], answer="y\n").lines for line in script.splitlines()]
    assert said[-1][1].endswith("wx/temp   iced")


def test_the_monitoring_page_has_every_field_of_the_status():
    page = prose(ROOT / "docs/operations/monitoring.md")
    for kind in (rbnb.Status, rbnb.RingStatus, rbnb.MirrorStatus, rbnb.ClientStatus):
        assert [name for name in kind.__slots__ if f"`{name}`" not in page] == []


def test_both_examples_of_jobs_work(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    hourly, saver, shock, big = examples("docs/reference/jobs.md", "toml")
    analysis, by_hand = examples("docs/reference/jobs.md", "python")
    trial = shlex.split(examples("docs/reference/jobs.md", "sh")[0].splitlines()[-1], comments=True)
    for name, text in {"rbnb.toml": hourly + shock, "1": saver, "2": big}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "analyse.py").write_text(analysis)
    with ExitStack() as stack:
        server = stack.enter_context(rbnb.Server(config=tmp_path / "rbnb.toml"))
        for name in "12":
            stack.enter_context(closing(Agent(tmp_path / name, resolve(server), {}, print)))
        with rbnb.Source("lab", server) as lab, rbnb.Source("rig", server) as rig:
            lab.flush({"temp": 21.5})
            rig.flush({"accel": -3.0 * (np.arange(1000) == 500)}, time=1_740_830_400, rate=10)
        jobs = stack.enter_context(rbnb.Jobs(server))
        analysed = jobs.wait(until(lambda: jobs.list(task="analyse"))[0])
        assert jobs.log(analysed) == "rig/accel peaked at 3.0 in 600 samples\n"
        assert "wrote 1 sample to" in run([*RBNB, *trial[1:]], server.address).stderr
        assert output_of(by_hand, server, tmp_path)[0].startswith("completed wrote 1,000 samples")
    assert (tmp_path / "exports/2025-03/shock_20250301T120030Z.parquet").is_file()


def test_the_triggers_are_valid_and_every_key_of_jobs_is_explained():
    assert len(parse_config(*examples("docs/reference/triggers.md", "toml"), ROOT).triggers) == 4
    for page, keys in {
        "triggers": KEYS["triggers.NAME"],
        "jobs": {*KEYS["jobs"], *AGENT_KEYS[""], *AGENT_KEYS["tasks.NAME"]} - {"tasks"},
    }.items():
        text = prose(ROOT / f"docs/reference/{page}.md")
        assert [key for key in keys if not re.search(f"`{key}[` ]", text)] == []


def test_the_api_page_has_every_public_name():
    page = prose(ROOT / "docs/reference/python.md")
    assert [name for name in rbnb.__all__ if not re.search(rf"`(rbnb\.)?{name}`", page)] == []


def test_the_protocol_example_is_what_a_server_says(server, sink):
    opening, append, ack, request, answer = (
        text_format.Parse(text, getattr(rbnb_pb2, text.split()[1])())
        for text in examples("docs/reference/protocol.md", "textproto")
    )
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = rbnb_pb2_grpc.RingsStub(channel)
        for _ in ("sent", "resent"):
            _, reply = stub.Write(iter([opening, append]), timeout=30)
            reply.ack.ClearField("server_time")
            reply.ack.ClearField("unsynchronised")
            assert reply == ack
        assert list(stub.Request(request, timeout=30)) == [answer]
    assert sink.sources("lab")[0].frames == range(2)
    door = sink.request("lab/door")["lab/door"]
    assert (door.values[0], door.times[0]) == ("open", np.datetime64("2025-03-01T12:00:00.004"))


def test_the_reader_on_the_format_page_reads_an_archive(server, small_blocks, monkeypatch):
    monkeypatch.setattr("rbnb.store.archive.record_parts.PART_BYTES", 200)
    expected = []
    with rbnb.Source("lab", server, archive=15) as source:
        for number in range(20):
            samples = {"a": [number / 2], "b": [-number / 2]}
            if number % 3 == 0:
                samples |= {"note": ["é" * number], "raw": [bytes(number)]}
            samples["mic"] = np.full((1 + number % 4, 2), number, "int16")
            frame = rbnb.ChannelMap()
            for name, values in samples.items():
                timing = {"time": number, "rate": 7} if name == "mic" else {"times": [number]}
                frame.put(name, values, **timing)
                expected += [
                    (f"lab/{name}", number, number * 10**9 + index * 10**9 // 7, value, False)
                    for index, value in enumerate(np.array(values, object).tolist())
                ]
            source.flush(frame)
            source.sync()
    server.stop()

    held = [sample for sample in expected if sample[1] >= 5]
    found = [
        each for each in archive_reader().read_archive(server.data) if each[0].startswith("lab/")
    ]
    assert sorted(found) == sorted(held)


def test_the_config_examples_are_valid_and_every_key_is_explained():
    tokens, tls = (
        parse_config(text, ROOT) for text in examples("docs/operations/access.md", "toml")
    )
    assert tokens.grants[0].caller.may("write", "buoy-7")
    assert tls.tls.key.name == "server.key"
    assert parse_config(*examples("docs/operations/server.md", "toml"), ROOT).memory == 2 << 30
    page = "".join(prose(ROOT / f"docs/operations/{name}.md") for name in ("server", "monitoring"))
    names = [*KEYS[""], *KEYS["limits"], *METRIC_UNITS]
    assert [name for name in names if not re.search(rf"`[^` ]*\b{name}\b[^` ]*`", page)] == []


@pytest.mark.parametrize("table", ["mirrors.NAME", "routes.NAME", "cluster"])
def test_the_examples_of_links_are_valid_and_every_key_is_explained(table):
    kind = table.partition(".")[0]
    (text,) = examples(f"docs/operations/{kind}.md", "toml")
    assert getattr(parse_config(text, ROOT), kind) != getattr(parse_config("", ROOT), kind)
    page = prose(ROOT / f"docs/operations/{kind}.md")
    assert [key for key in KEYS[table] if f"`{key}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page_and_client():
    linked = {ROOT / link for link in links(ROOT / "README.md")}
    assert {*PAGES[1:], *(ROOT / "clients").glob("*.py")} <= linked
