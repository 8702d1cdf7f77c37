"""The times of spooled frames, across wrong clocks and reboots."""

import numpy as np
import pytest

import rbnb
from tests.client.source.spools import send
from tests.client.stored import stored
from tests.clocks import DAY, HOUR, T0, YEAR, S
from tests.oracle import nanoseconds

pytestmark = pytest.mark.filterwarnings("ignore:the clock of source:rbnb.DataWarning")


@pytest.fixture
def server(clocks, alone_server):
    return alone_server


def run_offline(server, folder, clocks, *, connects_first=False):
    """Returns the true times."""
    truth = []
    with rbnb.Source("lab", server, spool=folder, wait=connects_first) as lab:
        if connects_first:
            server.stop()
        for _ in range(3):
            truth.append(clocks.tick())
            lab.flush({"x": 1.0})
    clocks.tick(HOUR)
    return truth


@pytest.mark.parametrize("error", [0, -T0, YEAR])
def test_within_one_boot_times_are_exact(server, sink, folder, clocks, error):
    server.stop()
    clocks.source_error = error
    truth = run_offline(server, folder, clocks)
    clocks.source_error = 0
    truth += run_offline(server, folder, clocks)
    server.start()
    send(server, folder)
    assert nanoseconds(stored(sink)) == truth


@pytest.mark.parametrize(("error", "connects_first"), [(0, False), (-T0, True), (YEAR, True)])
def test_times_that_were_true_stay_so_after_a_boot_in_1970(
    server, sink, folder, clocks, error, connects_first
):
    if not connects_first:
        server.stop()
    clocks.source_error = error
    truth = run_offline(server, folder, clocks, connects_first=connects_first)
    clocks.reboot_source()
    clocks.source_error, clocks.source_synchronised = -clocks.now, False
    truth += run_offline(server, folder, clocks)
    server.start()
    send(server, folder)
    assert nanoseconds(stored(sink)) == truth


def test_a_clock_that_is_as_wrong_after_a_boot_is_corrected(server, sink, folder, clocks):
    server.stop()
    clocks.source_error, clocks.source_synchronised = -3 * DAY, False
    truth = run_offline(server, folder, clocks)
    clocks.reboot_source()
    server.start()
    with pytest.warns(rbnb.DataWarning, match="is a guess"):
        send(server, folder)
    assert nanoseconds(stored(sink)) == truth


def test_times_that_nothing_vouches_for_get_a_warning(server, sink, folder, clocks):
    server.stop()
    clocks.source_error, clocks.source_synchronised = -3 * DAY, False
    run_offline(server, folder, clocks)
    clocks.reboot_source()
    clocks.source_error, clocks.source_synchronised = 0, True
    server.start()
    with pytest.warns(rbnb.DataWarning, match="is a guess"):
        send(server, folder)
    assert len(stored(sink)) == 3


def test_a_run_is_not_moved_behind_an_earlier_one_that_got_ahead(server, sink, folder, clocks):
    server.stop()
    for number in range(2):
        with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
            for _ in range(3):
                lab.flush({"x": np.full(10, number)}, rate=10)
    clocks.tick(HOUR)
    server.start()
    send(server, folder)
    assert nanoseconds(stored(sink)) == [T0 + (n // 2 - 9) * S // 10 for n in range(60)]


def test_times_that_cannot_be_known_are_kept_with_a_warning(server, sink, folder, clocks):
    server.stop()
    clocks.source_error, clocks.source_synchronised = -clocks.now, False
    truth = run_offline(server, folder, clocks)
    clocks.reboot_source()
    clocks.source_error = -clocks.now
    server.start()
    with pytest.warns(rbnb.DataWarning, match="is a guess"):
        send(server, folder)
    times = nanoseconds(stored(sink))
    assert np.diff(times).tolist() == [S, S] and truth[-1] <= times[-1] <= clocks.now


def test_a_slow_clock_is_corrected_by_the_ring_though_the_next_is_seconds_behind(
    server, sink, folder, clocks
):
    with rbnb.Source("lab", server) as lab:
        lab.flush({"x": 0.0})
    server.stop()
    clocks.source_error, clocks.source_synchronised = -HOUR, False
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        truth = clocks.tick()
        lab.flush({"x": 1.0})
    clocks.reboot_source()
    clocks.source_error = -5 * S
    server.start()
    with pytest.warns(rbnb.DataWarning, match="is a guess"):
        send(server, folder)
    assert all(abs(each - truth) <= 5 * S for each in nanoseconds(stored(sink)))


def test_another_writers_note_moves_no_other_channel(server, sink, folder, clocks):
    server.stop()
    clocks.source_synchronised = False
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        lab.flush({"note": "start"})
        clocks.tick()
        lab.flush({"x": 1.0})
    clocks.tick(HOUR)
    server.start()
    with rbnb.Source("lab", server) as other:
        other.flush({"note": "checked"})
    clocks.tick(DAY)
    clocks.reboot_source()
    with pytest.warns(rbnb.DataWarning, match="guess"):
        send(server, folder)
    assert stored(sink, "lab/note").values.tolist() == ["start", "checked"]
    assert nanoseconds(stored(sink)) == [T0 + S]


@pytest.mark.parametrize(("at_once", "late"), [(1, 29), (26, 4)])
def test_a_run_that_awaits_its_verdict_is_spooled_by_its_least_lag(
    server, sink, folder, clocks, at_once, late
):
    server.stop()
    with rbnb.Source("lab", server, spool=folder, wait=False) as lab:
        keeper = lab._waiter.spooler
        for pause in (S, S, 30 * S, *[0] * (at_once - 1)):
            clocks.tick(pause)
            lab.flush({"x": [0.0]}, rate=1)
            keeper.commit(everything=True)
        with keeper._io_lock:  # as a kill would leave it
            (copy := folder / "copy").mkdir()
            (copy / "spool.sqlite").write_bytes((folder / "spool.sqlite").read_bytes())
    server.start()
    send(server, copy)
    seconds = [(each - T0) / S for each in nanoseconds(stored(sink))]
    assert seconds == [1, 2, *range(int(seconds[2]), int(seconds[2]) + at_once)]
    assert late <= seconds[2] - 3 <= late * 1.25
