"""Each check of the crash harness can fail, shown on made-up journals."""

import pytest

from tools.crash.evidence import SERVER, Evidence
from tools.crash.frames import content, digest
from tools.crash.journal import Joined, Listed, Lost, Opened, Progress, Resized, Resizing, Seen
from tools.crash.ledger import Ledger
from tools.crash.plan import RESIZER, Moment, make_plan
from tools.crash.retention import check_retention
from tools.crash.rings import KEPT, RESIZED, RINGS, WRAPPING
from tools.crash.sightings import check_frames, check_order
from tools.crash.verdict import Verdict

# The first writer was killed with three of its five frames stored, and the second stored two.
WRITERS = [Opened(0, 0), Progress(5, 2), Opened(1, 3), Progress(2, 2)]


def kinds(faults):
    return [fault.partition(":")[0] for fault in faults]


def seen(frame, incarnation=0, number=0, *, skipped=0, ring=WRAPPING, without=""):
    samples = content(ring, incarnation, number)
    samples.pop(without, None)
    names = " ".join(sorted(samples))
    return Seen(ring, frame, skipped, incarnation, number, names, digest(samples))


def evidence_of(**journals):
    evidence = Evidence()
    for role, records in journals.items():
        for record in records:
            evidence.add(role, record)
    return evidence


@pytest.mark.parametrize(
    ("end", "expected"),
    [(5, []), (4, ["acknowledged frames were lost"]), (6, ["frames were stored twice"])],
)
def test_a_ring_stores_from_what_was_acknowledged_to_what_was_flushed(end, expected):
    assert kinds(Ledger(WRAPPING, WRITERS, end).faults()) == expected


@pytest.mark.parametrize(
    ("sighting", "expected"),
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
def test_a_frame_must_be_the_one_that_belongs_at_its_place(sighting, expected):
    ledgers = {WRAPPING: Ledger(WRAPPING, WRITERS, 5)}
    assert kinds(check_frames("sink", [sighting], ledgers)) == expected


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
    assert kinds(check_retention(evidence_of(**{SERVER: attempts, RESIZER: journal}))) == expected


def test_a_server_must_come_back_with_all_that_was_acknowledged_or_seen():
    evidence = evidence_of(**{WRAPPING: WRITERS[:2], "sink": [seen(2)]})
    evidence.check_recovery(WRAPPING, 3)
    assert evidence.faults == []
    evidence.check_recovery(WRAPPING, 1)
    assert kinds(evidence.faults) == ["acknowledged frames were lost", "a frame vanished"]


def test_a_run_in_which_nothing_happened_fails():
    faults = "\n".join(Verdict(Evidence(), make_plan(1, 10, list(Moment))).faults())
    for lacking in ("merge kills", "stalls", "ack in 'kept'", "frame that monitor saw", "overrun"):
        assert lacking in faults
