"""A source's spool, across kills of either side, when it is full, and when frames are refused."""

import math
import signal
import subprocess
import sys

import numpy as np
import pytest

import rbnb
from rbnb.client.source.sender.uplink import Uplink
from rbnb.client.source.spool import spooler
from tests.client.source.spools import alone, rows, send
from tests.client.stored import stored, values
from tests.clocks import S
from tests.oracle import contents
from tests.processes import environment, run, until

WRITER = """
import rbnb, sys, time
source = rbnb.Source("lab", spool=sys.argv[1], wait=False)
source.register("x", unit="V")
for line in sys.stdin:
    before = time.time_ns()
    for number in range(*map(int, line.split())):
        source.flush({"x": number})
    after = time.time_ns()
    while not all(each.spooled for each in [*source._outbox.batches]) or source._outbox.frames:
        time.sleep(0.01)
    print(before, after, flush=True)
"""


class Writer:
    def __init__(self, server, folder):
        self._process = subprocess.Popen(
            [sys.executable, "-c", WRITER, folder],
            env=environment(server.address),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def flush(self, start, stop):
        """Returns once they are stored or spooled, with the times before and after."""
        print(start, stop, file=self._process.stdin, flush=True)
        return [*map(int, self._process.stdout.readline().split())]

    def end(self, how=signal.SIGKILL):
        self._process.send_signal(how)
        self._process.wait()
        self._process.communicate()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_runs_that_were_killed_offline_are_sent_once_with_their_times(server, sink, folder, how):
    server.stop()
    spans = []
    for start in (0, 20_000):
        writer = Writer(server, folder)
        spans.append(writer.flush(start, start + 20_000))
        writer.end(how)
    server.start()
    for _ in range(2):
        send(server, folder)
    series = stored(sink)
    assert (series.values.tolist(), series.unit) == (list(range(40_000)), "V")
    for times, (before, after) in zip(np.split(series.times.view("i8"), 2), spans, strict=True):
        assert before - S // 100 <= times.min() <= times.max() <= after + S // 100
    assert rows(folder) == 0


def test_frames_whose_acks_were_lost_are_not_sent_twice(server, relay, sink, folder):
    writer = Writer(relay, folder)
    writer.flush(0, 10)
    until(lambda: sink.channels("lab/x") and len(values(sink)) == 10)
    relay.replies.clear()
    writer.flush(10, 5000)
    until(lambda: len(values(sink)) > 10)
    writer.end()
    relay.cut()
    server.restart()
    with rbnb.Source("lab", server, spool=folder) as lab:
        lab.flush({"x": 5000})
    assert values(sink) == list(range(5001))


@alone
def test_a_second_source_on_one_spool_is_refused(server, folder):
    writer = Writer(server, folder)
    writer.flush(0, 1)
    with pytest.raises(rbnb.SourceBusy, match=f"spool {folder} is in use by another source"):
        rbnb.Source("other", server, spool=folder)
    writer.end()
    with rbnb.Source("lab", server, spool=folder, takeover=True):
        with pytest.raises(rbnb.SourceBusy, match="in use"):
            rbnb.Source("other", server, spool=folder)
        program = f"import rbnb; rbnb.Source('other', spool={str(folder)!r})"
        assert "in use" in run([sys.executable, "-c", program], server.address).stderr


def test_a_spool_with_another_sources_frames_is_refused(nowhere, folder):
    with rbnb.Source("lab", nowhere, spool=folder, wait=False) as lab:
        lab.flush({"x": 1})
    with pytest.raises(rbnb.InvalidArgument, match="has frames of source 'lab'"):
        rbnb.Source("other", nowhere, spool=folder, wait=False)
    assert rows(folder) == 1


@alone
def test_nothing_is_written_while_acks_keep_up(server, sink, folder, monkeypatch):
    monkeypatch.setattr(spooler, "ACK_WAIT_SECONDS", 60)  # so no ack is late on a busy machine
    monkeypatch.setattr(spooler, "POLL_SECONDS", 0.001)

    def files():
        return {
            each.name: (each.stat().st_mtime_ns, each.read_bytes()) for each in folder.iterdir()
        }

    send(server, folder)
    before = files()
    with rbnb.Source("lab", server, spool=folder, queue_bytes="1MB") as lab:
        lab.register("x", unit="V")
        for number in range(50_000):
            lab.flush({"x": number})
            if number % 5000 == 0:
                lab.sync()
    assert files() == before
    assert values(sink) == list(range(50_000))


def test_every_form_comes_back_from_the_spool(server, sink, folder):
    def flush(source):
        source.register("t", unit="K", shape=2, attributes={"gain": 2})
        source.flush({"t": [1, 2], "log": "é", "image": b"\0"}, time=1)
        source.flush(np.arange(6, dtype="i2").reshape(3, 2), channels=["a", "b"], rate=3, time=1)
        source.flush({"c": [1j, 2j]}, times=[1, 2])
        source.flush({"forecast": 1.0}, time=4e9, allow_future=True)

    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        flush(lab)
    server.start()
    send(server, folder)
    with rbnb.Source("direct", server) as direct:
        flush(direct)
    spooled, expected = (sink.request(f"{name}/*", last=math.inf) for name in ("lab", "direct"))
    assert contents(spooled) == contents(expected) and len(spooled) == 7
    assert (spooled["lab/t"].unit, spooled["lab/t"].attributes) == ("K", {"gain": 2})
    assert spooled["lab/a"].runs == expected["direct/a"].runs


@pytest.mark.parametrize("same_run", [False, True])
def test_a_spool_holds_more_than_memory(server, sink, folder, same_run):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, queue_bytes="100kB", wait=False) as lab:
        for number in range(30_000):
            lab.flush({"x": number})
            assert lab._outbox.size <= 101_000
        assert lab.pending == 30_000
        if same_run:
            server.start()
            for number in range(30_000, 40_000):
                lab.flush({"x": number})
            lab.sync()
    if not same_run:
        server.start()
        with rbnb.Source("lab", server, spool=folder, queue_bytes="100kB") as lab:
            for number in range(30_000, 40_000):
                lab.flush({"x": number})
    assert values(sink) == list(range(40_000))
    assert rows(folder) == 0 and (folder / "spool.sqlite").stat().st_size < 20_000


@alone
@pytest.mark.parametrize("queue_bytes", ["100kB", "64MiB"])
@pytest.mark.parametrize("on_full", ["block", "raise", "drop"])
def test_a_full_spool(server, sink, folder, on_full, queue_bytes):
    server.stop()
    options = {"spool_bytes": "1MB", "queue_bytes": queue_bytes, "on_full": on_full}
    with rbnb.Source("lab", server, spool=folder, wait=False, **options) as lab:
        for count in range(3000):
            try:
                frame = {"x": np.full(100, count, np.int64)}
                lab.flush(frame, timeout=1 if on_full == "block" else None)
            except (rbnb.Timeout, rbnb.QueueFull) as error:
                assert type(error) is {"block": rbnb.Timeout, "raise": rbnb.QueueFull}[on_full]
                assert "its spool" in str(error)
                break
        else:
            count += 1
    assert 600_000 < sum(each.stat().st_size for each in folder.iterdir()) < 1_100_000
    server.start()
    send(server, folder)
    assert (lab.dropped > 0) == (count == 3000) == (on_full == "drop")
    assert stored(sink).values[:, 0].tolist() == list(range(lab.dropped, count))


@alone
def test_refused_frames_are_kept_in_a_file(server, source, sink, folder):
    source.flush({"x": 0}, time=5)
    source.close()
    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        for second in (3, 4, 6):
            lab.flush({"x": second}, time=second)
    server.start()
    with pytest.raises(rbnb.InvalidFrame, match="2 frames were not"):
        send(server, folder)
    send(server, folder)
    (kept,) = folder.glob("refused-*.npz")
    result = run([sys.executable, "-m", "rbnb", "import", kept, "--source", "late"], server.address)
    assert result.returncode == 0, result.stderr
    assert values(sink) == [0, 6]
    assert contents(sink.request("late/**", last=math.inf)) == {"x": [(3 * S, 3), (4 * S, 4)]}


@alone
def test_refused_frames_are_all_saved_before_the_server_passes_them(
    server, source, sink, folder, monkeypatch
):
    def encoded(uplink, append):
        message = encode(uplink, append)
        saved = [np.load(each)["lab/x"] for each in folder.glob("refused-*.npz")]
        counts.append((append.end, sum(map(len, saved))))
        return message

    source.flush({"x": np.zeros(100)}, time=5000)
    source.close()
    server.stop()
    with rbnb.Source("lab", server, spool=folder, spool_bytes="1MB", wait=False) as lab:
        for second in range(600):
            lab.flush({"x": np.zeros(100)}, time=second)
            with lab._outbox.lock:
                lab._outbox.close_batch()  # as with a slow sensor
    server.start()
    encode, counts = Uplink._encoded, []
    monkeypatch.setattr(Uplink, "_encoded", encoded)
    with pytest.raises(rbnb.InvalidFrame, match="600 frames were not"):
        send(server, folder, spool_bytes="1MB")
    assert counts[-1] == (600, 600) and all(end == saved for end, saved in counts)
    assert len([*folder.glob("refused-*")]) < 60


@alone
def test_a_new_ring_gets_the_limits_of_the_run_that_was_offline(server, sink, folder):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, archive="all", wait=False) as lab:
        lab.flush({"x": 1})
    server.start()
    send(server, folder, cache=7)
    with rbnb.Source("direct", server, archive="all", cache=7):
        direct, lab = sink.sources(["direct", "lab"])
    assert (lab.archive, lab.max_bytes, lab.cache) == (direct.archive, direct.max_bytes, 7)


@pytest.mark.parametrize("ending", ["plainly", "by its own handler", "putting stderr back"])
@pytest.mark.parametrize("spooled", [False, True])
def test_a_script_fails_if_it_gives_up_frames(nowhere, folder, spooled, ending):
    program = (
        "import atexit, sys, rbnb, rbnb.client.source.closer as module;"
        "module._NO_PROGRESS_SECONDS = module._SHORT_WAIT_SECONDS = 0.1;"
        + "atexit.register(setattr, sys, 'stderr', sys.stderr);" * ("stderr" in ending)
        + f"source = rbnb.Source('lab', wait=False, spool={str(folder) if spooled else None!r});"
        + "atexit.register(source.close);" * ("handler" in ending)
        + "source.flush({'x': 1}); print('done')"
    )
    result = run([sys.executable, "-c", program], nowhere)
    assert (result.returncode, result.stdout) == (0 if spooled else 120, "done\n")
    assert ("for its next run" if spooled else "1 frame was not acknowledged") in result.stderr
