"""The guides in docs/guides work: every block runs as printed, in order, on free loopback ports.

A guide has these kinds of fenced block:

- `python`, `toml` and `csv` are files. The first line is a comment with the file's name.
- `sh` is what the reader types. A test must take each one, with `Guide.run` or `Guide.start`.
- `output` is a part of what the `sh` block before it prints. In it, `...` stands for any text,
  and a time on 2027-03-01 for any time. The amount of white space does not count.
- `text` is not run. It is for what needs hardware.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
import wave
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import rbnb
from tests.processes import WINDOWS, environment, need, until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(WINDOWS, reason="agents need POSIX")]

GUIDES = Path(__file__).parent.parent / "docs/guides"
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
EXAMPLE_TIME = re.compile(r"2027-?03-?01T[\d:]+(\.\d+)?")
SECOND = np.timedelta64(1, "s")


def shows(expected, printed):
    """Whether the printed text contains what an `output` block shows."""
    expected = EXAMPLE_TIME.sub("<time>", " ".join(expected.split()))
    pattern = ".*".join(map(re.escape, expected.split("...")))
    pattern = pattern.replace("<time>", r"\d{4}-?\d\d-?\d\dT[\d:.]+")
    return re.search(pattern, " ".join(printed.split())) is not None


class Terminal:
    """One `sh` block that is running, in a process group of its own."""

    def __init__(self, script, folder, env, log):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                ["sh", "-ec", script],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def printed(self):
        return self._log.read_text("utf-8")

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(30)

    def close(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        print(f"$ {self.process.args[-1]}{self.printed}")  # pytest shows this after a failure


class Guide(ExitStack):
    """A reader who follows one guide from an empty folder. Every block must be used."""

    def __init__(self, name, tmp_path):
        super().__init__()
        self._logs, self.folder = tmp_path, tmp_path / "reader"
        self.folder.mkdir()
        self.addresses = {port: self._reserve_address() for port in (3333, 3334, 4333, 4334)}
        page = (GUIDES / name).read_text("utf-8")
        page = re.sub(r"127\.0\.0\.1:(\d+)", lambda found: self.addresses[int(found[1])], page)
        self._blocks = [block for block in FENCE.findall(page) if block[0] != "text"]
        self._code = [code for kind, code in self._blocks if kind != "output"]
        self._env = environment(self.addresses[3333]) | {"no_proxy": "*"}
        self._env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def __exit__(self, kind, *details):
        super().__exit__(kind, *details)
        assert kind or not self._blocks, f"no test runs these blocks: {self._blocks}"

    def run(self, words):
        """Run the next `sh` block, which has these words, to its end. Return what it printed."""
        terminal, expected = self._open_terminal(words)
        assert terminal.process.wait(60) == 0
        assert shows(expected, terminal.printed), expected
        return terminal.printed

    def start(self, words, ready=""):
        """Start the next `sh` block, and wait until it has printed its output and `ready`."""
        terminal, expected = self._open_terminal(words)

        def has_printed():
            assert terminal.process.poll() is None
            return shows(expected, terminal.printed) and ready in terminal.printed

        until(has_printed)
        return terminal

    def serve(self):
        return self.start("rbnb serve", ready="See the plots")

    def sink(self, port=3333, **options):
        return self.enter_context(rbnb.Sink(self.addresses[port], **options))

    def jobs(self, port=3333):
        return self.enter_context(rbnb.Jobs(self.addresses[port]))

    def _reserve_address(self):
        """Hold a free port. On Linux, a server that asks for it by number can still listen."""
        held = self.enter_context(socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        if sys.platform != "linux":
            held.close()
        return address

    def _open_terminal(self, words):
        """Save the files before the next `sh` block, start it, and return it with its output."""
        kind, code = self._blocks.pop(0)
        while kind != "sh":
            self._save(kind, code)
            kind, code = self._blocks.pop(0)
        assert words in code
        expected = self._blocks.pop(0)[1] if self._blocks and self._blocks[0][0] == "output" else ""
        if code.startswith("rbnb serve") and not self._config_has_address(code):
            code = f"{code.strip()} --listen {self.addresses[3333]} --http {self.addresses[3334]}\n"
        if len(code.splitlines()) == 1:
            code = f"exec {code}"  # so that waiting for the shell is waiting for the program
        terminal = Terminal(code, self.folder, self._env, self._logs / f"{len(self._blocks)}.log")
        self.callback(terminal.close)
        return terminal, expected

    def _config_has_address(self, command):
        config = re.search(r"--config (\S+)", command)
        return config and "listen =" in (self.folder / config[1]).read_text("utf-8")

    def _save(self, kind, code):
        named = re.match(r"# (\w+\.\w+)\n", code)
        assert kind in {"python", "toml", "csv"} and named, f"no test runs this block: {code}"
        users = [other for other in self._code if named[1] in other.removeprefix(named[0])]
        assert users, f"no block uses {named[1]}"
        (self.folder / named[1]).write_text(code, "utf-8")


def held(sink, channel):
    """Return all the values of a channel, or none if it does not exist yet."""
    try:
        return sink.request(channel, last="inf")[channel].values
    except rbnb.NotFound:
        return []


def test_rig(tmp_path):
    with Guide("test-rig.md", tmp_path) as guide:
        server, sink = guide.serve(), guide.sink()
        daq = guide.start("daq.py")
        until(lambda: len(held(sink, "rig/accel")) > 1_000)  # the first shock
        assert sink.sources("rig")[0].max_bytes == 7 * 10**9
        guide.run("rbnb ls")
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with browser.open(f"http://{guide.addresses[3334]}/") as page:
            assert page.headers.get_content_type() == "text/html"
        peak = np.datetime64(guide.run("find.py").split()[-1])
        assert sink.request("rig/accel", start=peak)["rig/accel"].values == pytest.approx([8])
        guide.run("window.py")

        server.press_ctrl_c()
        guide.serve()
        guide.start("rbnb agent")
        jobs = guide.jobs()
        until(lambda: jobs.list(state="completed"))
        guide.run("ls shocks")
        shock = pd.read_parquet(min(guide.folder.glob("shocks/*.parquet")))
        assert list(shock.columns) == ["time", "rig/accel", "rig/force", "rig/temp"]
        # Tracking the clock moves samples by under half a period at a time.
        assert len(shock) == pytest.approx(1_500, abs=50)
        assert shock["rig/accel"].argmax() == pytest.approx(500, abs=50)

        daq.press_ctrl_c()
        assert daq.printed.endswith("KeyboardInterrupt\n")
        guide.run("rbnb export")
        exported = guide.folder / "test.parquet"
        assert pq.read_schema(exported).field("rig/force").metadata[b"unit"] == b"N"
        force = pd.read_parquet(exported)["rig/force"].to_numpy()
        assert np.array_equal(force, held(sink, "rig/force"))
        assert np.array_equal(force[5_000:], force[:-5_000])  # the restart lost no sample


def test_field_stations(tmp_path):
    need("curl")
    with Guide("field-stations.md", tmp_path) as guide:
        guide.run("rbnb token new")
        base = guide.serve()
        guide.run("station.py")
        with pytest.raises(rbnb.Denied):
            stolen = (guide.folder / "lake.token").read_text().strip()
            rbnb.Source("station-ridge", guide.addresses[3333], token=stolen)

        base.press_ctrl_c()
        outage = pd.Timestamp.now("UTC").to_datetime64()
        guide.run("station.py")
        outage_end = pd.Timestamp.now("UTC").to_datetime64()
        guide.serve()
        guide.run("station.py")
        token = (guide.folder / "desk.token").read_text().strip()
        desk = guide.sink(token=token)
        spooled = desk.request("station-ridge/temp", start=outage, end=outage_end)
        assert len(spooled["station-ridge/temp"]) == 5

        guide.run("curl")
        guide.run("2099")
        guide.run("for reading")
        assert held(desk, "station-well/depth").tolist() == [7.31, 7.33, 7.44]
        with rbnb.Source("station-well", guide.addresses[3333], token=token) as live:
            guide.run("rbnb import")
            assert live.connected
        card = [7.31, 7.33, 7.36, 0.02, 0.01, 7.44]
        assert held(desk, "station-well/depth").tolist() == card

        guide.run("rbnb channel hide")
        assert held(desk, "station-well/depth").tolist() == [7.31, 7.33, 7.36, 7.44]
        guide.run("rbnb export")
        guide.run("rbnb channel unhide")
        assert held(desk, "station-well/depth").tolist() == card
        guide.run("rbnb channel hide")
        guide.run("rbnb channel rename")
        assert held(desk, "station-well/temp").tolist() == [8.1, 8.1, 8.2, 8.3]

        guide.serve()
        institute = guide.sink(4333)
        for channel in ("station-ridge/temp", "station-lake/level", "station-well/temp"):
            until(lambda name=channel: np.array_equal(held(institute, name), held(desk, name)))
        guide.run("rbnb ls")

        guide.start("rbnb agent")
        jobs = guide.jobs(4333)
        until(lambda: len(jobs.list(task="alarm", state="completed")) == 2)
        assert len(guide.run("alarms.txt").splitlines()) == 2
        guide.run("rbnb jobs add")
        day = pd.read_parquet(guide.folder / "daily/2025-03-01.parquet")
        assert day["station-well/depth"].tolist() == [7.31, 7.33]

        assert "Problem:" not in guide.run("rbnb status")
        guide.run("rbnb archive backup")
        with rbnb.Server(guide.folder / "backup-1") as restored, rbnb.Sink(restored) as sink:
            assert len(held(sink, "station-ridge/temp")) == 15


def test_sound_and_seismic(tmp_path):
    with Guide("sound-and-seismic.md", tmp_path) as guide:
        guide.serve()
        sink, jobs = guide.sink(), guide.jobs()
        guide.start("mic.py")
        guide.start("plugin run spectrum")
        until(lambda: len(held(sink, "garden/mic")) >= 800)
        guide.run("strongest.py garden/mic")
        guide.start("plugin run filter")
        until(lambda: len(held(sink, "clean/mic")) >= 20_000)  # the first chirp
        guide.run("strongest.py clean/mic")

        first = guide.start("detector.py")
        until((guide.folder / "detector.position").exists)
        until(lambda: len(held(sink, "detector/ratio")))
        first.press_ctrl_c()
        chirps = len(held(sink, "detector/ratio")) + 1  # one comes while the detector is stopped
        until(lambda: len(held(sink, "clean/mic")) >= chirps * 24_000 - 6_400)
        second = guide.start("detector.py")
        until(lambda: len(held(sink, "detector/ratio")) >= chirps)
        events = sink.request("detector/ratio", last="inf")["detector/ratio"].times
        mic = sink.request("garden/mic", last="inf")["garden/mic"]
        onsets = mic.times[16_000::24_000][: len(events)]
        assert (events - onsets) / SECOND == pytest.approx(0, abs=0.005)
        assert str(events[0]) not in second.printed

        guide.start("rbnb agent")
        until(lambda: {1, 2} <= {job.id for job in jobs.list(state="completed")})
        guide.run("ls clips")
        with wave.open(str(*guide.folder.glob("clips/1_*.wav"))) as clip:
            assert clip.getframerate() == 8_000
            sound = np.frombuffer(clip.readframes(clip.getnframes()), "<i2")
        middle = np.searchsorted(mic.times, events[0])
        assert np.array_equal(sound, mic.values[middle - 4_000 : middle + 4_000])

        guide.run("rbnb replay")
        assert np.array_equal(held(sink, "rehearsal/audio"), sound)
        assert sink.channels("clip/audio")[0].oldest == mic.times[middle - 4_000]


def test_every_guide_has_a_test():
    tests = Path(__file__).read_text("utf-8")
    assert [page.name for page in GUIDES.glob("*.md") if f'Guide("{page.name}"' not in tests] == []


@pytest.mark.parametrize("block", ["sh\ntrue", "python\nprint(1)", "toml\n# unused.toml"])
def test_a_block_that_no_test_runs_is_a_failure(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n\n```sh\ntrue\n```\n")
    failure = pytest.raises(AssertionError, match=r"no test runs|no block uses")
    with failure, Guide(page, tmp_path) as guide:
        guide.run("true")
