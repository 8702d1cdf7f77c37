"""Ctrl-C, failures and restarts."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import rbnb
from rbnb.bridge.output import ring_writer
from rbnb.bridge.runtime import node
from tests.bridge.programs import fill, module, program, values
from tests.processes import until

# A child that ignores SIGTERM, in a session of its own, and with no parent.
LEAVE_ORPHAN = """
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not os.fork():
        open("orphan.tmp", "w").write(str(os.getpid()))
        os.rename("orphan.tmp", "orphan")
        time.sleep(99)
    os._exit(0)
await_file("orphan")
"""


def runs(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def quick_restarts(monkeypatch):
    monkeypatch.setattr(node, "_FIRST_DELAY_SECONDS", 0.01)


def test_ctrl_c_quits_terminates_and_kills_and_leaves_no_process(start, server, sink):
    ready = "open(args['function'] + '.pid', 'w').write(str(os.getpid())); send('out', b'up')\n"
    module("polite", f"{ready}list(packets()); send('out', b'bye')", [])
    module("deaf", f"{LEAVE_ORPHAN}{ready}time.sleep(99)", [])
    module("hard", f"signal.signal(15, signal.SIG_IGN); {ready}time.sleep(99)", [])
    names = ["polite", "deaf", "hard"]
    Path("p.toml").write_text("".join(f"modules.{name}.module = '{name}'\n" for name in names))
    process = start(f"run p.toml --grace 0.5s --server {server.address}")
    until(lambda: [each.samples for each in sink.channels("*/out")] == [1] * 3)
    os.killpg(process.pid, signal.SIGINT)
    assert sorted(process.communicate()[1].decode().splitlines()) == [
        "rbnb: deaf: it has not obeyed the quit message, so it was killed",
        "rbnb: hard: it has not obeyed the quit message, so it was killed",
    ]
    assert process.returncode == 130
    assert values(sink, "polite/out") == [b"up", b"bye"]
    assert not any(runs(file.read_text()) for file in [*Path().glob("*.pid"), Path("orphan")])


def test_sigterm_lets_a_source_write_its_last(start, sink):
    code = "try: print('up', flush=True); time.sleep(99)\nexcept KeyboardInterrupt: print('bye')"
    process = start("bridge source --to a/b --dtype text --grace 60s", program("give", code))
    until(lambda: sink.channels("a/b") and values(sink, "a/b"))
    process.terminate()
    assert (process.communicate()[1], process.returncode) == (b"", 143)
    assert values(sink, "a/b") == ["up", "bye"]


def test_a_second_ctrl_c_does_not_wait(start, sink):
    code = """
        signal.signal(2, lambda *_: print("asked", file=sys.stderr))
        print(os.getpid(), file=sys.stderr)
        time.sleep(99)
    """
    process = start("bridge source --to a/b --grace 1h", program("deaf", code))
    pid = process.stderr.readline().split()[-1]
    process.send_signal(signal.SIGINT)
    assert process.stderr.readline() == b"deaf: asked\n"
    process.send_signal(signal.SIGINT)
    assert (process.wait(), runs(pid)) == (130, False)


def test_what_a_program_leaves_running_is_ended(bridge):
    result = bridge("source --to a/b --grace 0.1s", program("forks", LEAVE_ORPHAN))
    assert result == (0, "", "rbnb: forks: it left something running, so it was killed\n")
    assert not runs(Path("orphan").read_text())


@pytest.mark.parametrize(
    ("end", "status", "how"),
    [("sys.exit(7)", 7, "exit status 7"), ("os.kill(os.getpid(), 9)", 137, "signal 9")],
)
def test_a_failure_gives_its_status_and_last_lines(bridge, sink, end, status, how):
    code = f"for n in range(30): print(n, file=sys.stderr)\nwrite(b'good')\n{end}"
    result = bridge("source --to a/b --stderr a/err", program("bad", code))
    first, *last = result.err.splitlines()
    assert (result.status, last) == (status, [f"    {n}" for n in range(20, 30)])
    assert first.startswith(f"rbnb: bad: it failed with {how}")
    assert values(sink, "a/b") == [b"good"]


def test_a_restarted_program_gets_what_the_last_left_unread(bridge, source, sink, quick_restarts):
    fill(source, "x", [b"a", b"b", b"c"])
    once = program("once", "data = os.read(0, 1); write(data); sys.exit(data != b'c')")
    result = bridge("filter --from lab/x --to out/y --start oldest --restart on-failure", once)
    assert (result.status, result.err.count("restarting it")) == (0, 2)
    assert values(sink, "out/y") == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("policy", "status", "starts"), [("on-failure", 0, 1), ("on-failure", 5, 3), ("always", 0, 3)]
)
def test_restarts_follow_the_policy_and_end(bridge, sink, quick_restarts, policy, status, starts):
    brief = program("brief", f"write(b'x'); sys.exit({status})")
    result = bridge(f"source --to a/b --restart {policy} --max-restarts 2", brief)
    assert len(values(sink, "a/b")) == starts
    assert ("giving up after 2" in result.err, result.status) == (starts > 1, status or starts > 1)


def interrupted_graph(start, code, grace):
    """A source and its reader, which get Ctrl-C once the source's first line has come through."""
    program("give", code)
    Path("p.toml").write_text("""
        modules.give.command = ["./give"]
        modules.show = { command = ["cat"], from = "give/out" }
    """)
    process = start(f"run p.toml --grace {grace}")
    assert process.stdout.readline().startswith(b"rbnb is serving")
    assert process.stdout.readline() == b"up\n"
    process.send_signal(signal.SIGINT)
    return process


def test_ctrl_c_lets_the_last_output_through_the_graph(start, server):
    code = "try: print('up', flush=True); time.sleep(99)\nexcept KeyboardInterrupt: print('bye')"
    process = interrupted_graph(start, code, "60s")
    assert (process.stdout.read(), process.stderr.read(), process.wait()) == (b"bye\n", b"", 130)


def test_readers_outlast_a_source_that_ignores_ctrl_c(start, server):
    code = """
        signal.signal(2, signal.SIG_IGN)
        signal.signal(15, lambda *_: sys.exit(print('bye')))
        print('up', flush=True)
        time.sleep(99)
    """
    process = interrupted_graph(start, code, "1s")
    assert (process.stdout.read(), process.wait()) == (b"bye\n", 130)


def test_a_second_ctrl_c_does_not_wait_for_a_server_that_is_away(start, server):
    code = "open('up', 'w'); await_file('go'); write(b'lost')"
    process = start("bridge source --to a/b", program("give", code))
    until(Path("up").exists)
    server.stop()
    Path("go").touch()
    until(lambda: not psutil.Process(process.pid).children())
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    assert b"not acknowledged" in process.communicate(timeout=20)[1]
    assert process.returncode == 1


def test_a_program_is_not_blamed_while_the_server_holds_it_up(bridge, server, sink, monkeypatch):
    with rbnb.Source("lab", server) as source:
        fill(source, "x", [bytes(1 << 20)] * 5)
    flush, holds = rbnb.Source.flush, [0.8]

    def held_up(*arguments, **options):
        time.sleep(holds.pop() if holds else 0)
        flush(*arguments, **options)

    monkeypatch.setattr(rbnb.Source, "flush", held_up)
    result = bridge("filter --from lab/x --to a/b --start oldest --patience 0.5s", "cat")
    assert (result, sum(map(len, values(sink, "a/b")))) == ((0, "", ""), 5 << 20)


def test_a_reader_does_not_wait_for_frames_that_the_server_refused(pipeline, monkeypatch):
    monkeypatch.setattr(ring_writer, "_CLOSE_STALL_SECONDS", 0.1)
    text = """
        modules.give = { command = ["head", "-c", 8000000, "/dev/zero"], archive = 0 }
        modules.take = { command = ["./take"], from = "give/out" }
    """
    program("take", "read()")
    with rbnb.Server(memory="1MiB") as small:
        result = pipeline(text, server=small.address)
    assert result.status == 1 and "not acknowledged" in result.err


def test_sigterm_ends_a_module_that_is_being_asked(start):
    path = program("stays", f"{LEAVE_ORPHAN}time.sleep(99)")
    process = start(f"bridge describe {path}")
    until(Path("orphan").exists)
    process.terminate()
    assert (process.wait(), runs(Path("orphan").read_text())) == (143, False)
