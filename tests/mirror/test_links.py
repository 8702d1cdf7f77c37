"""Thin links, tokens, the status, the command, and mirrors in a server's config."""

import asyncio
import json
import signal
import subprocess

import numpy as np
import pytest

import rbnb
from rbnb.config.mirror_spec import to_bandwidth
from rbnb.mirror import holds
from rbnb.mirror.round import Round
from rbnb.model.limits import LimitsRequest
from rbnb.model.times import SECOND
from rbnb.server.mirroring import bandwidth
from rbnb.wire import transport
from rbnb.wire.endpoint import resolve
from tests.conftest import Restartable
from tests.mirror.mirrors import arrives, held, mark, write
from tests.processes import RBNB, environment, run, until
from tests.tokens import secret, tokens
from tools.administration import get_status
from tools.relay import Relay


def write_zeros(server, count):
    with rbnb.Source("lab", server) as source:
        for number in range(count):
            source.flush({"x": number, "zeros": np.zeros(1000)}, time=number)


def test_compression_saves_bytes_on_both_links(server, home, mirror):
    write_zeros(server, 200)
    with Relay(server) as pulled, Relay(home) as pushed:
        mirror(ends=(pulled, pushed), compress=True)
        arrives(home, range(200))
    assert 0 < pulled.carried < 100_000 and 0 < pushed.carried < 100_000  # of 1.6 MB


def test_a_cap_holds_frames_back_and_both_servers_show_the_lag(server, home, mirror, cli):
    write_zeros(server, 200)
    mirror(bandwidth=100)  # so the second frame is due in over a minute
    arrives(home, [0])
    (copy,) = json.loads(cli("status", "--json", server=home.address).out)["mirrors"]
    assert copy.pop("lag") > 0
    expected = {"ring": "lab", "source": "lab", "connected": True, "lag_frames": 199}
    assert copy == expected | {"lost": 0, "breaks": 0}
    until(lambda: [(c.role, c.lag_frames) for c in get_status(server).clients] == [("mirror", 199)])
    assert held(home) == [0]
    mirror.stop()
    mirror()
    arrives(home, range(200))
    assert mark(home).lag_frames == 0


def test_a_backfill_of_a_copy_is_not_taken_for_its_mirror(server, home, mirror):
    write(server, [1])
    mirror()
    arrives(home, [1])
    with rbnb.Source("lab", home, backfill=True):
        assert get_status(home).mirrors[0].connected
        mirror.stop()
        until(lambda: not get_status(home).mirrors[0].connected)


def test_a_refused_source_waits_for_a_delivery_that_is_on_its_way(
    server, home, mirror, monkeypatch
):
    monkeypatch.setattr(holds, "FIRST_SECONDS", 0)
    monkeypatch.setattr(transport, "LEASE_SECONDS", 1.0)
    take = Round._take

    async def slowly(*arguments):
        await asyncio.sleep(0.3)
        await take(*arguments)

    monkeypatch.setattr(Round, "_take", slowly)
    write(home, [0], "other")
    running = mirror()
    write(server, [1], "other")
    until(lambda: running.refusals)
    write(server, range(3))
    arrives(home, range(3))


def test_a_mirror_says_what_it_will_not_do(server, home, mirror, caplog):
    write(server, range(3), "buoy-2")
    patterns = ["bouy-2", "buoy-2/xx", "buoy-2/x"]
    mirror(patterns, start=9 * SECOND)
    until(lambda: mark(home, "buoy-2").ring_id)
    mirror.stop()
    mirror(patterns, start="now", limits=LimitsRequest.parse(None, 3, None, None))
    for said in (
        "no source 'bouy-2'",
        "its start leaves out 3 frames of 'buoy-2'",
        "no channel 'buoy-2/xx'; did you mean 'buoy-2/x'?",
        "it has run before",
        "only from 1970-01-01T00:00:09",
        "ring 'buoy-2': ",
    ):
        assert said in caplog.text


def test_a_cap_counts_compressed_bytes(server, home, mirror, monkeypatch):
    monkeypatch.setattr(bandwidth, "_MIN_STEP", 1 << 20)
    write_zeros(server, 200)
    mirror(bandwidth=10_000, compress=True)  # unpacked, they would take 160 s
    arrives(home, range(200))


@pytest.mark.parametrize(
    ("text", "rate"),
    [("20kB", 20_000), ("1MiB/s", 1 << 20), ("64kbit", 8_000), ("2Mbps", 250_000), (500, 500)],
)
def test_bandwidths(text, rate):
    assert to_bandwidth(text) == rate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--bandwidth", "64kb"], "could be bits or bytes: write '64kbit' or '64kB'"),
        (["--bandwidth", "fast"], "not a bandwidth"),
        (["--bandwidth", "5"], "under 100 bytes a second"),
        (["--prefix", "site:"], "no source's name can start with 'site:'"),
        (["--start", "2026-01-01T00:00"], "zone"),
        (["--start", "yesterday"], "'oldest', 'now' or a time, and 'yesterday' is not"),
        (["field:lab"], "behind a route"),
        (["_log"], "names that start with '_' are the server's"),
    ],
)
def test_bad_options(server, home, cli, options, message):
    ends = ["--from", server.address, "--to", home.address]
    arguments = [*RBNB, "mirror", "lab", *ends, *options]
    if options == ["_log"]:  # this one connects, which takes an event loop of its own
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
        assert result.returncode == 1 and message in result.stderr
    else:
        assert message in cli(*arguments[len(RBNB) :], server=None).error


def test_a_refusal_names_the_side_and_the_commands_own_option(pem, nowhere):
    files = {"certificate": pem / "server.pem", "key": pem / "server.key"}
    with (
        rbnb.Server() as field,
        rbnb.Server(config=tokens(w={"write": "*"}) | {"tls": files}) as home,
    ):
        write(field, range(3))
        command = [*RBNB, "mirror", "lab", "--from", field.address, "--to", home.address]
        result = run([*command, "--to-tls", pem / "ca.pem"], nowhere)
    assert result.returncode == 1
    assert f"{home.address} refuses the link" in result.stderr
    assert "give one with --to-token or $RBNB_TO_TOKEN" in result.stderr


def test_a_mirror_copies_between_servers_with_different_authorities(pem, mirror):
    def serve(name):
        files = {"certificate": pem / f"{name}.pem", "key": pem / f"{name}.key"}
        return rbnb.Server(config={"tls": files})

    with serve("alone") as field, serve("server") as home:
        ends = resolve(field, tls=pem / "alone.pem"), resolve(home, tls=pem / "ca.pem")
        write(ends[0], range(3))
        mirror(ends=ends)
        arrives(ends[1], range(3))
        mirror.stop()


def test_the_command_has_a_token_for_each_side_and_waits_for_its_servers(tmp_path, nowhere):
    field = Restartable(tmp_path / "field", config=tokens(r={"read": "*"}, w={"write": "*"}))
    home = Restartable(tmp_path / "home", config=tokens(push={"write": "a-*"}, see={"read": "*"}))
    write(field, range(3), token=secret("w"))
    field.stop()
    command = [*RBNB, "mirror", "lab", "--from", field.address, "--to", home.address]
    command += ["--prefix", "a-", "--from-token", secret("r")]
    variables = environment(nowhere) | {"RBNB_TO_TOKEN": secret("push")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables, **pipes) as process:
        try:
            assert f"no rbnb server answers at {field.address}" in process.stderr.readline()
            field.start()
            assert process.stdout.readline().startswith("Mirroring lab/** from ")
            with rbnb.Sink(home, token=secret("see")) as sink:
                until(lambda: sink.sources()[0].frames == range(3))
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
            field.stop()
            home.stop()


@pytest.mark.parametrize("way", ["to", "from"])
def test_a_mirror_in_the_config_needs_no_token_for_its_own_server(tmp_path, way, monkeypatch):
    rights = tokens(all={"admin": "*"}, link={"write" if way == "to" else "read": "*"})
    there = Restartable(tmp_path / "there", config=rights)
    (tmp_path / "token").write_text(secret("link") + "\n")
    table = {way: there.address, "patterns": "lab", "token_file": tmp_path / "token", "archive": 4}
    here = Restartable(
        tmp_path / "here", config=tokens(all={"admin": "*"}) | {"mirrors": {"m": table}}
    )
    origin, destination = (here, there) if way == "to" else (there, here)
    monkeypatch.setenv("RBNB_TOKEN", secret("all"))
    try:
        write(origin, range(3))
        arrives(destination, range(3))
        assert get_status(here).links == (f"mirror 'm' {way} {there.address} is running",)
        there.stop()
        until(lambda: "is down" in "".join(get_status(here).problems))
        if way == "to":
            write(here, range(3, 5))
            assert "is down, 2 frames behind: no rbnb server" in get_status(here).problems[0]
        there.start()
        here.restart()
        write(origin, range(3, 6) if way == "from" else [5])
        arrives(destination, range(2, 6))
    finally:
        here.stop()
        there.stop()
