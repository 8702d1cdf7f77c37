"""The programs in clients/node/, which know only the proto, against the server and its client."""

import base64
import json
import math
import signal
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import rbnb
from tests.processes import environment, need, run, until
from tests.tokens import secret, tokens

NODE = Path(__file__).parent.parent / "clients" / "node"
T0 = 1_740_830_400_123_456_789  # no float64 holds it
WRITER = """
import { once } from "node:events";
import { connect } from "./connection.js";
import { Writer } from "./writer.js";

const T0 = %dn;
const connection = connect();
const open = (options) => new Writer(connection, "lab", options);
// Equal times, so that the server would take a frame twice.
const frame = (n) => ({ x: { times: [T0], values: [n] } });
const pause = () => (console.log("paused"), once(process.stdin, "data"));
try { %s } catch (error) { console.log(error.message); }
process.exit();
"""


@pytest.fixture(scope="module", autouse=True)
def packages():
    need("node")
    wanted = json.loads((NODE / "package.json").read_text())["dependencies"]
    files = {name: NODE / "node_modules" / name / "package.json" for name in wanted}
    found = {name: json.loads(f.read_text())["version"] for name, f in files.items() if f.exists()}
    if found != wanted:
        need("npm")
        install = "npm install --no-package-lock --ignore-scripts --no-audit --no-fund"
        subprocess.run(install.split(), cwd=NODE, check=True)


class Program(subprocess.Popen):
    def __init__(self, server, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": NODE, "env": environment(server.address), "encoding": "utf-8"}
        super().__init__(["node", *arguments], **pipes, **options)

    def samples(self, count):
        return [json.loads(self.stdout.readline()) for _ in range(count)]

    def values(self, count):
        return [sample["value"] for sample in self.samples(count)]

    def paused(self):
        assert self.stdout.readline() == "paused\n"

    def go_on(self):
        print(file=self.stdin, flush=True)

    def finish(self):
        """Its exit code, and what it printed that has not been read."""
        output, errors = self.stdout.read(), self.stderr.read()
        return self.wait(30), output, errors

    def interrupt(self):
        self.send_signal(signal.SIGINT)
        return self.finish()


@pytest.fixture
def start():
    started = []
    yield lambda *arguments: started.append(Program(*arguments)) or started[-1]
    for program in started:
        with program:
            program.kill()


@pytest.fixture
def writer(start):
    return lambda server, code: start(server, "--input-type=module", "-e", WRITER % (T0, code))


def node(server, program, *arguments):
    result = run(["node", NODE / program, *arguments], server.address)
    return result.returncode, result.stdout, result.stderr


def everything(sink, source="lab"):
    return sink.request(f"{source}/**", reference="oldest", duration=math.inf)


def nanoseconds(series):
    return series.times.view("int64").tolist()


def as_printed(value, dtype):
    match value:
        case list():
            return [as_printed(each, dtype) for each in value]
        case complex():
            return as_printed([value.real, value.imag], dtype)
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return json.dumps(value)
    return str(value) if dtype in ("int64", "uint64") else value


def lines_of(window):
    return [
        {"channel": name, "time": f"{time}Z", "value": as_printed(value, str(series.dtype))}
        | ({"unit": series.unit} if series.unit else {})
        for name, series in window.items()
        for time, value in zip(series.times, series.values.tolist(), strict=True)
    ]


def by_channel(lines):
    return sorted(lines, key=lambda line: line["channel"])


# ---- Node writes ----


def test_python_reads_what_node_writes(writer, server, sink):
    code = """
        const writer = open({ channels: [{ name: "temp", unit: "°C" }], limits: { archive: 50 } });
        const values = new Int16Array(3);
        for (const n of [0, 1]) {
          values.set([n, -32768, 32767]);
          await writer.write({
            temp: { times: [T0 + BigInt(n)], values: [n + 0.1] },
            mic: { run: { anchor: T0, rate: [30000, 1001], first: 2 ** 24 + 3 * n }, values },
          });
        }
        await writer.write({
          note: { times: [-1n, -1n, T0], values: ["é🌡", "", "a\\nb"] },
          count: { times: [T0], values: BigUint64Array.of(0n, 2n ** 64n - 1n).subarray(1) },
          raw: { times: [T0], values: Buffer.from([200]) },
        });
        await writer.close();
    """
    assert writer(server, code).finish() == (0, "", "")

    stored = everything(sink)
    assert {name: (each.values.tolist(), nanoseconds(each)) for name, each in stored.items()} == {
        "lab/temp": ([0.1, 1.1], [T0, T0 + 1]),
        "lab/mic": (
            [0, -32768, 32767, 1, -32768, 32767],
            [T0 + (2**24 + i) * 1001 * 10**9 // 30000 for i in range(6)],
        ),
        "lab/note": (["é🌡", "", "a\nb"], [-1, -1, T0]),
        "lab/count": ([2**64 - 1], [T0]),
        "lab/raw": ([200], [T0]),
    }
    assert (stored["lab/temp"].unit, stored["lab/mic"].values.dtype) == ("°C", "int16")
    assert (len(stored["lab/mic"].runs), sink.sources("lab")[0].archive) == (1, 50)


def test_the_source_stores_every_frame_across_a_restart_and_frees_its_ring(start, server, sink):
    with sink.subscribe("node/tone") as stream:
        source = start(server, "source.js")
        assert stream.get(timeout=30)
    server.stop()
    assert source.stderr.readline().startswith("waiting to store: ")
    server.start()
    assert source.stderr.readline() == "storing again\n"
    ending = source.interrupt()

    with rbnb.Sink(server) as fresh:
        temperature, tone, note = (
            everything(fresh, "node")[f"node/{name}"] for name in ("temperature", "tone", "note")
        )
    count = len(temperature)
    assert ending == (0, f"Stored {count} frames in 'node'.\n", "")
    np.testing.assert_allclose(temperature.values, 20 + 2 * np.sin(np.arange(count) / 20))
    expected = np.sin(2 * np.pi * 440 * np.arange(800 * count) / 8_000)
    np.testing.assert_allclose(tone.values, expected, atol=1e-6)
    assert (tone.rate, len(tone.runs), tone.unit, note.values[0]) == (8_000, 1, "V", "second 0")
    rbnb.Source("node", server, timeout=5).close()  # a lease that was left would last 10 s


def test_the_example_in_the_readme(start, server):
    code = (NODE / "README.md").read_text("utf-8").split("```js\n")[1].split("```")[0]
    status, output, errors = start(server, "--input-type=module", "-e", code).finish()
    assert (status, output.split()[1:], errors) == (0, ["21.5", "°C"], "")


def test_frames_whose_acks_were_lost_are_stored_once(writer, server, relay, sink):
    code = """
        const writer = open();
        await writer.write(frame(0));
        await writer.sync();
        await pause();
        for (const n of [1, 2]) await writer.write(frame(n));
        await pause();
        await writer.write(frame(3));
        await writer.close();
    """
    program = writer(relay, code)
    program.paused()
    relay.replies.clear()
    program.go_on()
    program.paused()
    until(lambda: len(sink.sources("lab")[0].frames) == 3)
    relay.cut()
    program.go_on()
    assert program.finish()[:2] == (0, "")
    assert everything(sink)["lab/x"].values.tolist() == [0, 1, 2, 3]


def test_a_writer_reports_a_lost_ring_and_describes_the_new_one(writer, server):
    code = """
        const writer = open({ channels: [{ name: "x", unit: "V" }], limits: { archive: 0 } });
        await writer.write(frame(0));
        await writer.sync();
        await pause();
        await writer.write(frame(1));
        await writer.close();
    """
    program = writer(server, code)
    program.paused()
    server.restart()
    program.go_on()
    status, output, errors = program.finish()
    assert (status, output) == (0, "")
    assert "the ring of 'lab' was replaced" in errors
    with rbnb.Sink(server) as sink:
        x = everything(sink)["lab/x"]
    assert (x.values.tolist(), x.unit) == ([1], "V")


def test_an_idle_writer_keeps_its_ring_until_it_is_taken_over(short_lease, writer, server):
    code = """
        const every = setInterval;
        globalThis.setInterval = (beat, ms) => every(beat, ms / 30);  // as the lease is short
        const writer = open();
        await writer.write(frame(0));
        await writer.sync();
        await pause();
        await writer.write(frame(1));
        await writer.close();
    """
    program = writer(server, code)
    program.paused()
    with pytest.raises(rbnb.SourceBusy):
        rbnb.Source("lab", server)
    rbnb.Source("lab", server, takeover=True).close()
    program.go_on()
    assert "taken over by another writer" in program.finish()[1]


def test_a_bad_frame_is_refused_with_its_cause(writer, server, sink):
    code = """
        const writer = open();
        for (const x of [
          { times: [Date.now()], values: [1] },
          { times: [2n ** 63n], values: [1] },
          { times: [T0], values: [1, 2] },
          { times: [T0, T0], values: [1, "2"] },
          { run: { anchor: T0, rate: [29.97] }, values: [1] },
          { run: { anchor: T0, rate: [1] }, values: new Uint8Array(2 ** 26 + 1) },
        ]) await writer.write({ x }).catch((error) => console.log(error.message));
        await writer.write(frame(0));
        await writer.write({ x: { times: [T0 - 1n], values: [-1] } });
        await writer.write({ x: { times: [T0], values: ["text"] } });
        await writer.write(frame(2));
        await writer.close();
    """
    lines = writer(server, code).finish()[1].splitlines()
    causes = ["BigInt", "64 bits", "one time for each", "all numbers", "29.97", "64 MiB", "text"]
    assert [line for cause, line in zip(causes, lines, strict=True) if cause not in line] == []
    assert lines[-1].endswith("; no ack for the last 2 of 4 frames")
    assert everything(sink)["lab/x"].values.tolist() == [-1, 0]


def test_with_no_server_a_full_queue_waits_and_closing_counts_what_is_lost(writer, relay):
    code = """
        const writer = open();
        const x = { run: { anchor: T0, rate: [1] }, values: new Uint8Array(33 * 2 ** 20) };
        await writer.write({ x });
        writer.write({ x }).then(() => console.log("it did not wait"), () => {});
        await writer.close(0.05);
    """
    relay.cut(refuse=True)
    assert writer(relay, code).finish()[1] == (
        "the server has stored nothing for 0.05 s; no ack for the last 2 of 2 frames\n"
    )


# ---- Node reads ----


def write_every_kind(source):
    def at(*offsets):
        return (T0 + np.array(offsets)).astype("datetime64[ns]")

    numbers = {"bool": np.array([True, False, True])}
    for dtype in [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]:
        numbers[dtype] = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    for dtype in ("float32", "float64"):
        numbers[dtype] = np.array([0.1, np.nan, -np.inf], dtype)
    for dtype in ("complex64", "complex128"):
        numbers[dtype] = np.array([0.1 - 2j, complex(np.inf, 1), 3j], dtype)
    source.register("float64", unit="°C")
    source.flush(numbers, times=at(0, 1, 1))
    halves = np.r_[0:65_536:97, 1, 0x3FF, 0x400, 0x7BFF, 0x7C00, 0xFC00].astype("uint16")
    source.flush({"float16": halves.view("float16")}, rate=44_100, time=at(0)[0])
    source.flush({"early": [1, 2]}, times=np.array([-(10**18) - 1, -1], "datetime64[ns]"))
    source.flush({"text": ["é🌡", "", '\ufeff"\n\x1b\x9b']}, times=at(0, 1, 2))
    source.flush({"blob": [b"\0\xff", b"", bytes(range(256))]}, times=at(0, 1, 2))
    for n in range(12):
        frame = rbnb.ChannelMap()
        for name in ("a", "b", "deep/c"):
            frame.put(name, n + len(name) + ord(name[0]) / 7, time=at(n)[0])
        cubes = np.arange((1 + n % 3) * 24, dtype="int32").reshape(-1, 2, 3, 4) + n
        for name, sign in [("cube", 1), ("anticube", -1)]:
            anchor = {"time": at(n * 10**9)[0]} if n % 5 == 0 else {}
            frame.put(name, sign * cubes, rate=Fraction(30_000, 1_001), **anchor)
        if n % 4 == 1:
            frame.put("seldom", np.array([n, 1j], "complex64"), time=at(n)[0])
        timing = {"rate": 0.3, "time": at(n * 10**10)[0]} if n % 2 else {"times": at(n * 10**10)}
        frame.put("mixed", [n], **timing)
        source.flush(frame)
    source.sync()


def test_node_prints_what_python_writes(start, server, source, sink):
    write_every_kind(source)
    expected = by_channel(lines_of(everything(sink)))
    assert len({line["channel"] for line in expected}) == 24

    subscriber = start(server, "sink.js", "subscribe", "lab/**", "--oldest")
    status, output, errors = node(server, "sink.js", "request", "lab/**", "--oldest")
    assert (status, errors, "\x9b" in output) == (0, "", False)
    assert by_channel(map(json.loads, output.splitlines())) == expected

    lines = subscriber.samples(len(expected))
    assert subscriber.interrupt() == (0, "", "")
    places = [(line.pop("frame"), line["channel"]) for line in lines]
    assert by_channel(lines) == expected
    assert places == sorted(places, key=lambda place: place[0])
    assert [frame for frame, name in places if name == "lab/seldom"] == [6, 10, 14]
    assert [frame for frame, name in places if name == "lab/cube"][:6] == [5, 6, 6, 7, 7, 7]


@pytest.mark.parametrize(
    ("window", "values"),
    [
        ("--last 0.000000003", [7, 8, 9]),
        ("--start 2025-03-01T12:00:00.12345679Z --end 2025-03-01T12:00:00.123456792Z", [1, 2]),
    ],
)
def test_a_window_is_exact_to_the_nanosecond(server, source, window, values):
    source.flush({"x": np.arange(10.0)}, rate=10**9, time=np.datetime64(T0, "ns"))
    source.sync()
    status, output, errors = node(server, "sink.js", "request", "lab/x", *window.split())
    assert (status, errors) == (0, "")
    assert [json.loads(line)["value"] for line in output.splitlines()] == values


def test_a_sample_may_pass_the_default_limit_of_grpc(server, source):
    source.flush({"x": "é" * 3_000_000})
    source.sync()
    assert json.loads(node(server, "sink.js", "request", "lab/x")[1])["value"] == "é" * 3_000_000


def test_a_subscriber_resumes_and_reports_what_it_missed(start, server, relay):
    def push(name, *values, **limits):
        with rbnb.Source(name, server, **limits) as source:
            for value in values:
                source.flush({"x": value})

    push("lab", 0, 1, archive=3)
    push("memory", 2, archive=0)
    subscriber = start(relay, "sink.js", "subscribe", "*/x", "--last", "3600")
    assert sorted(subscriber.values(3)) == [0, 1, 2]

    relay.cut(refuse=True)
    server.restart()
    push("lab", 3, 4, 5, 6, 7)
    push("new", 8)
    relay.cut()
    assert sorted(subscriber.values(4)) == [5, 6, 7, 8]

    relay.cut()  # it has reported each loss, and must not again
    push("lab", 9)
    assert subscriber.values(1) == [9]
    status, output, errors = subscriber.interrupt()
    assert (status, output) == (0, "")
    assert sorted(line for line in errors.splitlines() if "the server" not in line) == [
        "lost 2 frames of 'lab': the ring overran",
        "the ring of 'memory' is gone, with any frames that were not yet read",
    ]


def test_a_subscriber_that_had_no_ring_misses_nothing_of_the_first(start, server, relay):
    relay.cut(refuse=True)
    subscriber = start(relay, "sink.js", "subscribe", "lab/x")
    assert subscriber.stderr.readline().startswith("waiting for the server: ")
    relay.cut()
    assert subscriber.stderr.readline() == "the server answers again\n"
    relay.cut(refuse=True)
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 1})
    relay.cut()
    assert subscriber.values(1) == [1]


def test_late_frames_are_marked_and_samples_have_the_unit_of_their_time(start, server, source):
    for second, unit in (1, "V"), (2, "kN"):
        source.register("x", unit=unit)
        source.flush({"x": second}, time=second)
    source.sync()
    with rbnb.Source("lab", server, backfill=True) as late:
        late.flush({"x": 0}, time=0)
    followed = start(server, "sink.js", "subscribe", "lab", "--oldest").samples(3)
    assert [(each["unit"], each.get("late"), each.get("backfill")) for each in followed] == [
        *(("V", None, None), ("kN", None, None), ("V", True, True))
    ]
    window = start(server, "sink.js", "request", "lab", "--oldest").samples(3)
    assert [(each["value"], each["unit"]) for each in window] == [(0, "V"), (1, "V"), (2, "kN")]


def test_a_window_that_has_partly_expired_is_reported(server):
    with rbnb.Source("lab", server, archive=1) as source:
        source.flush({"x": 1}, time=1)
        source.flush({"x": 2}, time=2)
    assert node(server, "sink.js", "request", "lab/x", "--start", "1970-01-01T00:00:00Z") == (
        0,
        '{"channel":"lab/x","time":"1970-01-01T00:00:02.000000000Z","value":2}\n',
        "the ring has dropped samples of 'lab/x' that you asked for\n",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sink.js subscribe lab//x", "empty"),
        ("sink.js request lab/x --start 2025-02-30T00:00:00Z", "is not a time"),
    ],
)
def test_a_mistake_gets_one_line(server, arguments, cause):
    status, output, errors = node(server, *arguments.split())
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert errors.startswith("error: ")
    assert cause in errors


def test_both_programs_reach_a_server_with_tokens_and_tls(tmp_path, nowhere, monkeypatch):
    need("openssl")
    files = {"certificate": tmp_path / "server.pem", "key": tmp_path / "server.key"}
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rbnb"
    names = "-addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.pem"
    run(f"{make} {names}".split(), nowhere, cwd=tmp_path, check=True)
    monkeypatch.setenv("RBNB_TOKEN", secret("rig"))
    monkeypatch.setenv("RBNB_TLS", str(files["certificate"]))

    def status_of(program, *arguments):
        command = ["node", NODE / program, *arguments, "--server", server.address]
        return run(command, nowhere).returncode

    with rbnb.Server(config=tokens(rig={"admin": ["*"]}) | {"tls": files}) as server:
        assert status_of("source.js", "--frames", "1") == 0
        assert status_of("sink.js", "request", "node/note") == 0
