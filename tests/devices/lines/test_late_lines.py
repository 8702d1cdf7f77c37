"""A line is stored at its own time, whatever came before."""

import random
import time

import numpy as np
import pytest

import rbnb
from rbnb.cli import lookups
from tests.devices.running import stored
from tests.tokens import secret, tokens

T0 = 1740830400


def log(*rows, since=T0):
    """Each row is seconds after `since`, and a value."""
    return "".join(f'{{"ts":{since + at},"v":{value}}}\n' for at, value in rows).encode()


@pytest.mark.parametrize("can_list", [True, False])
def test_a_log_in_any_order_can_be_pushed_twice(push_file, sink, monkeypatch, can_list):
    if not can_list:
        monkeypatch.setattr(lookups, "channels_of", lambda *_: None)
    rows = [(n, n) for n in range(500)] + [(7, '"ovf"')]
    random.Random(1).shuffle(rows)
    assert "repeats" not in push_file(log(*rows)).err
    result = push_file(log(*rows))
    assert result.status == 0 and "repeats passed over: 501" in result.err
    assert stored(sink) == {"v": [*range(500)], "v/unfit": ["ovf"]}
    assert sink.request("lab/v/unfit")["lab/v/unfit"].times[0] == np.datetime64(T0 + 7, "s")


def test_a_stamp_in_the_future_costs_only_itself(push_file, sink):
    now = int(time.time())
    push_file(log((-2, 1), (3000, 9), (7200, 8), (-1, 2), since=now))
    push_file(b'{"v":3}\n{"v":3}\n')
    kept, times = stored(sink), sink.request("lab/v", last="1d")["lab/v"].times.astype(int)
    assert kept["v"] == [1, 2, 3, 3, 9] and kept["v/unfit"][0].endswith("Z 8")
    assert times[1] == (now - 1) * 10**9 and now * 10**9 < times[3] < time.time_ns()


def test_equal_readings_with_a_coarse_stamp_are_all_kept_but_only_once(push_file, sink):
    coarse = log(*((n // 3, n // 6) for n in range(9)))
    for data in coarse + coarse, coarse:
        push_file(data)
        assert stored(sink) == {"v": [0] * 6 + [1] * 3}


@pytest.mark.parametrize("flags", [[], ["--spool", "spool"]])
def test_that_takes_no_right_to_read(push_file, flags):
    config = tokens(station={"write": ["lab"]}, desk={"read": ["*"]})
    with rbnb.Server(config=config) as server, rbnb.Sink(server, token=secret("desk")) as sink:
        flags = [*flags, "--token", secret("station"), "--cache", 50]
        for count in (9, 9, 12):
            coarse = log(*((n // 3, n // 6) for n in range(count)))
            result = push_file(coarse, *flags, server=server.address)
            assert result.status == 0 and "twice" not in result.err
            assert stored(sink) == {"v": [n // 6 for n in range(count)]}
        assert sink.sources("lab")[0].cache == 50


def test_shared_stamps_are_reported_if_the_rings_end_is_unknown(push_file, server, sink, tmp_path):
    spool = "--spool", tmp_path / "spool"
    server.stop()
    assert "twice" not in push_file(log((0, 0), (1, 1)), *spool).err
    assert push_file(log(*[(2, 2)] * 3), *spool).err.count("stored twice") == 1
    server.start()
    assert "stored twice" in push_file(log((3, 3), (3, 3)), *spool).err  # it has a backlog
    assert stored(sink) == {"v": [0, 1, 2, 2, 2, 3, 3]}


def test_each_channel_has_its_own_coarse_stamps(push_file, sink):
    pair = f'{{"ts":{T0},"a":1}}\n{{"ts":{T0 + 2},"b":1}}\n'.encode()
    push_file(pair * 3)
    assert stored(sink) == {"a": [1] * 3, "b": [1] * 3}


def test_lines_that_waited_in_a_spool_merge_too(push_file, server, sink, tmp_path):
    push_file(log((5, 5)))
    server.stop()
    push_file(log((1, 1), (1, 2), (6, 6), (6, 6)), "--spool", tmp_path / "spool")
    server.start()
    assert push_file(b"", "--spool", tmp_path / "spool").status == 0
    assert stored(sink) == {"v": [1, 2, 5, 6, 6]}


def test_a_late_value_must_have_the_unit_of_its_time(push_file, server, sink):
    push_file(f"ts: {T0}, v: 1 V\nts: {T0 + 2}, v: 3 V\n".encode())
    with rbnb.Admin(server) as admin:
        admin.describe("lab/v", unit="mV", since=T0 + 5)
    rows = [(1, "2 V"), (3, "4 mV"), (6, "5 mV")]
    push_file("".join(f"ts: {T0 + at}, v: {value}\n" for at, value in rows).encode())
    assert stored(sink) == {"v": [1, 2, 3, 5], "v/unfit": ["4 mV"]}


def test_a_file_at_a_rate_follows_an_earlier_file_and_no_stray_stamp(push_file, sink):
    push_file(b"v\n1\n2\n3\n", "--rate", "1/60")
    push_file(b"v\n4\n5\n6\n", "--rate", "1/60")
    assert stored(sink) == {"v": [1, 2, 3, 4, 5, 6]}
    push_file(f"ts,w\n{int(time.time()) + 3000},9\n".encode())
    assert "future" not in push_file(b"w\n1\n2\n", "--rate", "1/60").err
    assert stored(sink)["w"] == [1, 2, 9]


def test_a_backfill_goes_beside_the_live_writer(push_file, server, sink):
    with rbnb.Source("lab", server) as source, sink.subscribe("lab/v") as stream:
        result = push_file(log((1, 1), (0, '"ovf"'), (0, 0)) + b'{"v":7}\n', "--backfill")
        assert result.status == 0 and "it has no time" in result.err
        assert stream.get(timeout=30).backfill
        at_rate = ["--rate", 1, "--start", T0 + 2, "--backfill"]
        assert push_file(b"v\n2\novf\n", *at_rate).status == 0
        source.flush({"v": 9})
    np.testing.assert_equal(stored(sink)["v"], [0, 1, 2, np.nan, 9])
    assert stored(sink)["v/unfit"][0] == "ovf"
