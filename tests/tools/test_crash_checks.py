"""Each check of the crash harness can fail, shown on made-up journals."""

import pytest

from rbnb.client.source.spool.database import Spool
from rbnb.model.times import SECOND
from tools.crash.checks.history import RingHistory, check_frames, check_order
from tools.crash.checks.retention import check_retention
from tools.crash.checks.timestamps import check_stamps
from tools.crash.injection.clocks import BEHIND
from tools.crash.journal import (
    Joined,
    Listed,
    Lost,
    Opened,
    Progress,
    Resized,
    Resizing,
    Seen,
    Stamped,
    Started,
)
from tools.crash.observations import SERVER, Observations
from tools.crash.plan import RESIZER, CrashPoint, make_plan
from tools.crash.processes.spool_deadline import SpoolDeadline
from tools.crash.scenarios.single_server import SingleServerChecker
from tools.crash.workload import KEPT, RESIZED, RINGS, ROAMING, SPOOLED, WRAPPING, content, digest

# The first writer was killed with three of its five frames stored, and the second stored two.
WRITERS = [Opened(0, 0), Progress(5, 2), Opened(1, 3), Progress(2, 2)]


def kinds(faults):
    return [fault.partition(":")[0] for fault in faults]


def seen(frame, incarnation=0, number=0, *, skipped=0, ring=WRAPPING, without=""):
    samples = content(ring, incarnation, number)
    samples.pop(without, None)
    names = " ".join(sorted(samples))
    return Seen(ring, frame, skipped, incarnation, number, names, digest(samples))


def observations_of(**journals):
    observed = Observations()
    for role, records in journals.items():
        for record in records:
            observed.add(role, record)
    return observed


@pytest.mark.parametrize(
    ("end", "expected"),
    [(5, []), (4, ["acknowledged frames were lost"]), (6, ["frames were stored twice"])],
)
def test_a_ring_stores_from_what_was_acknowledged_to_what_was_flushed(end, expected):
    assert kinds(RingHistory(WRAPPING, WRITERS, end).faults()) == expected


@pytest.mark.parametrize(
    ("seen_record", "expected"),
    [
        (seen(2, 0, 2), []),
        (seen(3, 1, 0), []),
        (seen(3, 0, 3), ["a frame vanished"]),
        (seen(5, 1, 2), ["a frame vanished"]),
        (seen(2, 0, 1), ["frames were stored twice, or out of order"]),
        (seen(1, 0, 2), ["frames were left out, or stored out of order"]),
        (seen(0, 0, 0, without="wave"), ["a frame is not whole"]),
        (seen(1, 0, 1)._replace(digest=seen(2, 0, 2).digest), ["a frame is not whole"]),
    ],
)
def test_a_frame_must_be_the_one_that_belongs_at_its_place(seen_record, expected):
    histories = {WRAPPING: RingHistory(WRAPPING, WRITERS, 5)}
    assert kinds(check_frames("sink", [seen_record], histories)) == expected


@pytest.mark.parametrize(
    ("journal", "expected"),
    [
        ([seen(0), seen(1), seen(2)], []),
        ([seen(0), seen(2, skipped=1)], []),
        ([Lost(WRAPPING, 2, first=2), seen(2)], []),
        ([Joined({WRAPPING: 2}), seen(1), seen(2)], []),
        ([seen(0), seen(2)], ["a loss was hidden"]),
        ([Joined({WRAPPING: 1}), seen(0), seen(2)], ["a loss was hidden"]),
        ([seen(0), seen(2, skipped=2)], ["a loss was overstated"]),
        ([seen(0), seen(1), seen(1), seen(2)], ["a frame came twice, or after being called lost"]),
        ([Lost(WRAPPING, 2, first=1), seen(2)], ["a loss was needless"]),
        ([seen(0), seen(1), seen(2), Lost(WRAPPING, None, 0)], ["a ring was replaced"]),
        ([seen(0), seen(1)], ["frames never came"]),
    ],
)
def test_a_sink_sees_each_frame_once_or_is_told(journal, expected):
    assert kinds(check_order("sink", journal, {WRAPPING: 3})) == expected


def test_only_a_monitor_may_miss_frames_of_a_ring_that_keeps_all():
    journal = [seen(2, skipped=2, ring=KEPT)]
    assert kinds(check_order("sink", journal, {KEPT: 3})) == ["a loss was needless"]
    assert kinds(check_order("sink", journal, {KEPT: 3}, skips=True)) == []


@pytest.mark.parametrize(
    ("first", "expected"),
    [(310, []), (311, ["a ring dropped too much"]), (309, ["a ring kept too much"])],
)
def test_a_ring_that_grew_starts_where_the_committed_resize_found_it(first, expected):
    size = RINGS[RESIZED].archive
    attempts = [Resizing(size, 10, 200), Resizing(10, 400, 300), Resizing(10, 400, 320)]
    journal = [Resized(10), Listed(RESIZED, 195, 205), Resized(400), Listed(RESIZED, first, 500)]
    assert (
        kinds(check_retention(observations_of(**{SERVER: attempts, RESIZER: journal}))) == expected
    )


def test_a_server_must_come_back_with_all_that_was_acknowledged_or_seen():
    observed = observations_of(**{WRAPPING: WRITERS[:2], "sink": [seen(2)]})
    observed.check_recovery(WRAPPING, 3)
    assert observed.faults == []
    observed.check_recovery(WRAPPING, 1)
    assert kinds(observed.faults) == ["acknowledged frames were lost", "a frame vanished"]


def test_a_run_in_which_nothing_happened_fails():
    faults = "\n".join(
        SingleServerChecker(Observations(), make_plan(1, 10, list(CrashPoint))).faults()
    )
    for lacking in ("merge kills", "stalls", "ack in 'kept'", "frame that monitor saw", "overrun"):
        assert lacking in faults
    for lacking in ("synced with no ack", "a second old", "reboots", "'stepping'", "at 1970"):
        assert lacking in faults


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (0, ["acknowledged frames were lost"]),
        (1, ["spooled frames were lost"]),
        (2, ["frames were not on disk within a second"]),
        (3, []),
        (5, ["frames were stored twice"]),
    ],
)
def test_a_spool_brings_what_was_synced_or_due_across_a_kill(stored, expected):
    journal = [Started(0, 0), Progress(4, 1, spooled=2, due=3), Started(1, 0), Progress(1, 1)]
    audit = [*(seen(n, 0, n, ring=SPOOLED) for n in range(stored)), seen(stored, 1, ring=SPOOLED)]
    assert kinds(RingHistory(SPOOLED, journal, stored + 1, audit).faults()) == expected


def test_time_at_the_disk_is_not_held_against_a_spool(monkeypatch):
    for name in ("read", "write", "shrink"):
        monkeypatch.setattr(Spool, name, lambda spool: deadline.note_pause(5, flushed=3))
    deadline = SpoolDeadline()
    Spool.write(None)
    deadline.note_pause(0.75, flushed=4)
    assert deadline.due == 0
    deadline.note_pause(0.5, flushed=5)
    assert deadline.due == 4


def stamp_faults(stamps, setting="right", *, reboot=False):
    """Of frames that were flushed at 100 s, 101 s and so on, and sent by the next incarnation."""
    times = [(100 + number) * SECOND for number in range(len(stamps))]
    flushes = [Stamped(number, at, at, setting, True) for number, at in enumerate(times)]
    journal = [Started(0, 0), *flushes, Started(1, int(reboot)), Progress(1, 1)]
    audit = [
        seen(number, 0, number, ring=ROAMING)._replace(stamps={"level": int(stamp * SECOND)})
        for number, stamp in enumerate(stamps)
    ]
    return kinds(check_stamps(RingHistory(ROAMING, journal, len(audit), audit), audit))


@pytest.mark.parametrize(
    ("stamps", "setting", "expected"),
    [
        ([100, 101], "a year ahead", []),
        ([100, 281], "minutes ahead", ["a stamp is not the true time"]),
        ([95, 96], BEHIND, []),
        ([95, 101], "right", ["a stamp is not the true time"]),
        ([100, 100.95], BEHIND, []),
        ([100, 100.001], BEHIND, ["stamps lost their spacing"]),
        ([100, 100], BEHIND, ["stamps piled up or went back", "stamps lost their spacing"]),
        ([100, 96], BEHIND, ["stamps piled up or went back", "stamps lost their spacing"]),
    ],
)
def test_stamps_are_true_and_keep_their_spacing(stamps, setting, expected):
    assert stamp_faults(stamps, setting) == expected


@pytest.mark.parametrize(("back", "expected"), [(5, []), (9, ["stamps piled up or went back"])])
def test_a_new_process_may_stamp_only_as_far_back_as_a_clock_that_is_believed(back, expected):
    audit = [
        seen(number, number, 0, ring=ROAMING)._replace(stamps={"level": stamp * SECOND})
        for number, stamp in enumerate([100, 100 - back])
    ]
    history = RingHistory(ROAMING, [Started(0, 0), Started(1, 0)], 2, audit)
    assert kinds(check_stamps(history, audit)) == expected


def test_a_reboot_before_the_first_connection_excuses_only_the_time():
    assert stamp_faults([50, 51], reboot=True) == []
    assert stamp_faults([50, 50.1], reboot=True) == ["stamps lost their spacing"]
