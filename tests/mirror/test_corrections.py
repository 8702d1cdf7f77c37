"""How a mirror carries late frames, hidden spans, metadata, and renamed or dropped channels."""

import shutil

import grpc
import pytest

import rbnb
from rbnb.mirror import copy
from rbnb.model.limits import LimitsRequest
from rbnb.model.times import SECOND
from rbnb.server.handlers import mirror_subscriber
from rbnb.server.handlers import write as write_handler
from rbnb.server.mirroring import appends
from rbnb.store.ring import corrections
from rbnb.store.ring.catalog import Catalog
from rbnb.wire import rbnb_pb2 as pb
from tests.mirror.mirrors import (
    arrives,
    becomes_equal,
    held,
    mark,
    names,
    put,
    said,
    stub_of,
    units,
    write,
)
from tests.processes import until
from tests.store.archives import store_of
from tools.relay import Relay


def test_late_replaced_and_hidden_samples(server, home, mirror, admin, meanwhile):
    write(server, range(10, 20))
    mirror()
    becomes_equal(home, server)
    with meanwhile():
        put(server, {3: 3, 1: 1})
        put(server, {2: 2}, backfill=True)
        put(server, {11: 11, 12: -12}, late="replace")
        admin.hide("lab", 15, 18, reason="iced")
        put(server, {16: -16})
        last = admin.hide("lab", 0, 2)  # and no frame follows
    becomes_equal(home, server)
    assert held(home) == [2, 3, 10, 11, -12, 13, 14, -16, 18, 19]
    with meanwhile():
        admin.unhide(last)
    becomes_equal(home, server)
    assert held(home)[:2] == [1, 2]


def test_a_replacement_that_was_unhidden_before_the_mirror_saw_it(server, home, mirror, admin):
    write(server, range(4))
    put(server, {1: 1, 2: -2}, late="replace")
    admin.unhide(*admin.hidden())
    with rbnb.Server() as third:
        mirror()
        mirror(ends=(home, third))
        becomes_equal(third, server)
        assert held(third) == [0, 1, 1, 2, -2, 3]
        mirror.stop()


def test_what_the_origin_has_dropped_and_gets_again_is_not_doubled(server, home, mirror, admin):
    write(server, range(3), archive=5)
    mirror(limits=LimitsRequest(archive=100))
    arrives(home, range(3))
    mirror.stop()
    write(server, range(3, 5))
    admin.resize("lab", archive=2)
    admin.resize("lab", archive=100)
    write(server, [0, 1], backfill=True)
    put(server, {3: -3}, late="replace")
    write(server, [5])
    mirror(limits=LimitsRequest(archive=100))
    arrives(home, [0, 1, 2, -3, 4, 5])


def test_a_span_is_committed_with_its_frame(server, home, mirror, monkeypatch):
    sent, send = [], copy.CopyWriter._send

    def spy(self, first, append, block=None):
        sent.extend((span.before_frame, block and block.count) for span in append.hidden)
        send(self, first, append, block)

    monkeypatch.setattr(copy.CopyWriter, "_send", spy)
    monkeypatch.setattr(copy, "MAX_BLOCK_FRAMES", 3)
    monkeypatch.setattr(mirror_subscriber, "_LATER_SPAN_BYTES", 150)
    write(server, range(0, 40, 2))
    with rbnb.Source("lab", server, late="replace") as source:
        for time in range(0, 40, 4):
            source.flush({"x": -1}, time=time)
            source.flush({"other": 1}, time=time)
            source.sync()
    mirror("lab/x")
    becomes_equal(home, server, "lab/x*")
    assert len(sent) == 10
    assert all(before < count for before, count in sent)


def test_more_spans_at_one_frame_than_fit_in_a_delivery(server, home, mirror, monkeypatch):
    monkeypatch.setattr(mirror_subscriber, "_ATOMIC_SPAN_BYTES", 500)
    write(server, range(100))
    with rbnb.Source("lab", server, late="replace") as source:
        for time in range(0, 100, 2):
            source.flush({"x": -1}, time=time)
    mirror()
    becomes_equal(home, server)


def test_a_copy_with_too_many_spans_still_gets_its_frames(
    server, home, mirror, admin, monkeypatch, caplog
):
    monkeypatch.setattr(appends, "MAX_SPANS", 1)
    write(server, range(3))
    admin.hide("lab", 0, 1)
    mirror()
    arrives(home, [1, 2])
    admin.hide("lab", 1, 2)
    write(server, [3])
    arrives(home, [1, 2, 3])
    until(lambda: "has its limit of 1 hidden spans" in said(caplog))


@pytest.mark.parametrize("start", ["now", 20 * SECOND])
def test_spans_from_before_the_start_leave_other_data_alone(server, home, mirror, admin, start):
    write(home, range(3))
    write(server, range(3))
    put(server, {1: -1}, late="replace")
    write(server, [10])
    mirror(append=True, start=start)
    write(server, [20, 21])
    admin.hide("lab", 20, 21)
    write(server, [22])
    arrives(home, [0, 1, 2, 21, 22])


def test_each_correction_is_applied_once_though_its_ack_is_lost(server, home, mirror, admin):
    write(server, range(3))
    with Relay(home) as relay:
        mirror(ends=(server, relay))
        becomes_equal(home, server)
        relay.replies.clear()
        admin.drop("lab/x")
        write(server, range(5, 8))
        admin.hide("lab", 5, 6)
        becomes_equal(home, server)
        relay.cut()
        home.restart()
        write(server, [8])
        becomes_equal(home, server)
        assert held(home) == [6, 7, 8]


def test_channels_are_renamed_and_dropped(server, home, mirror, admin, meanwhile):
    for channel in "xyz":
        put(server, {1: ord(channel)}, channel=channel, unit=channel)
    mirror()
    becomes_equal(home, server)
    with meanwhile():
        put(server, {2: 2})
        admin.hide("lab/x", 0, 2)
        admin.rename("lab/x", "lab/w")
        admin.rename("lab/y", "lab/x")
        admin.drop("lab/z")
        put(server, {0: "text"}, channel="z")
    becomes_equal(home, server)
    assert [held(home, f"lab/{name}") for name in "wxz"] == [[2], [ord("y")], ["text"]]


def test_a_new_copy_repeats_no_earlier_correction(server, home, mirror, admin, caplog):
    put(home, {0: 0}, channel="old")
    put(server, {1: 1}, channel="old")
    admin.rename("lab/old", "lab/x")
    mirror(append=True)
    arrives(home, [1])
    assert (names(home), said(caplog)) == (["lab/old", "lab/x"], "")


def test_a_channel_is_renamed_out_of_the_patterns_and_into_them(
    server, home, mirror, admin, meanwhile, caplog
):
    put(server, {1: 1})
    put(server, {1: 10}, channel="y")
    mirror("lab/x")
    arrives(home, [1])
    with meanwhile("lab/x"):
        admin.rename("lab/x", "lab/old")
    arrives(home, [1], "lab/old")
    assert "'lab/x' was renamed to 'old', which the patterns leave out" in said(caplog)
    with meanwhile("lab/x"):
        admin.rename("lab/y", "lab/x")
        put(server, {2: 20})
    until(lambda: held(home)[-1:] == [20])
    assert "'lab/y' was renamed to 'x', which the patterns select" in said(caplog)
    assert names(home) == ["lab/old", "lab/x"]


def test_a_source_whose_first_selected_channel_comes_by_a_rename(server, home, mirror, admin):
    put(server, {1: 1, 2: 2}, channel="tmep")
    mirror("*/temp")
    admin.rename("lab/tmep", "lab/temp")
    becomes_equal(home, server)


def test_corrections_that_the_origin_has_forgotten(
    server, home, mirror, admin, monkeypatch, caplog
):
    monkeypatch.setattr(corrections, "MAX_LOGGED", 2)
    write(server, range(3))
    mirror()
    arrives(home, range(3))
    mirror.stop()
    admin.rename("lab/x", "lab/kept")
    for _ in range(2):
        write(server, [5])
        admin.drop("lab/x")
    put(server, {6: 6}, channel="kept")
    mirror()
    arrives(home, [6], "lab/kept")
    assert held(home) == [0, 1, 2]
    until(lambda: "has missed 1 correction," in said(caplog))


def test_corrections_go_on_after_the_origins_folder_is_put_back(server, home, mirror, admin):
    write(server, range(3))
    server.stop()
    shutil.copytree(server.data, image := server.data.with_name("image"))
    server.start()
    admin.unhide(admin.hide("lab", 0, 1))
    mirror()
    until(lambda: mark(home).correction_cursor.next_span == 1)
    mirror.stop()
    server.stop()
    shutil.rmtree(server.data)
    image.rename(server.data)
    server.start()
    mirror()
    until(lambda: mark(home).breaks == 1)
    admin.hide("lab", 1, 2)
    until(lambda: held(home) == [0, 2])


def test_metadata_arrives_with_its_history(server, home, mirror, admin, meanwhile):
    put(server, {1: 1}, unit="V")
    mirror()
    becomes_equal(home, server)
    with meanwhile():
        put(server, {2: 2, 3: 3}, unit="kN")
        admin.describe("lab/x", unit="N", since=3)
    becomes_equal(home, server)
    assert units(home, [1, 2, 3]) == ["V", "kN", "N"]
    with meanwhile():
        admin.describe("lab/x", unit="K")
    until(lambda: units(home, [1, 2, 3]) == ["K"] * 3)


@pytest.mark.parametrize("other", ["appended to", "replaced"])
def test_older_data_keeps_its_units_and_its_names(server, home, mirror, admin, caplog, other):
    if other == "replaced":
        put(server, {1: 1}, unit="V")
        mirror()
        arrives(home, [1])
        mirror.stop()
        admin.delete("lab")
    else:
        put(home, {1: 1}, unit="V")
    put(server, {2: 2}, unit="kN")
    put(server, {2: 2}, channel="y")
    mirror(append=True)
    arrives(home, [2], "lab/y")
    assert units(home, [1, 2]) == ["V", "kN"]
    home.restart()
    admin.describe("lab/x", unit="N")
    until(lambda: units(home, [1, 2]) == ["V", "N"])
    admin.drop("lab/x")
    admin.rename("lab/y", "lab/z")
    until(lambda: names(home) == ["lab/x", "lab/z"])
    assert held(home) == [1, 2]
    assert "'lab/x' was dropped at its origin, but not in the copy: it holds" in said(caplog)


@pytest.mark.parametrize("emptied", ["clear", "delete"])
def test_an_origin_that_starts_over_earlier_in_another_unit(
    server, home, mirror, admin, meanwhile, emptied, caplog
):
    put(server, {10: 10, 12: 12, 14: 14, 30: 30}, unit="V")
    mirror()
    arrives(home, [10, 12, 14, 30])
    with meanwhile():
        getattr(admin, emptied)("lab")
        put(server, {1: 1}, unit="kN")
        put(server, {2: 2}, unit="N")
        put(server, {11: 11, 13: 13})
        put(server, {20: 20})
    until(lambda: held(home) == [1, 2, 10, 11, 12, 13, 14, 20, 30])
    assert units(server, [1, 2, 11, 20]) == ["kN", "N", "N", "N"]
    assert units(home, [1, 2, 11, 13, 20]) == ["kN", "N", "N", "N", "N"]
    assert units(home, [10, 12, 14, 30]) == ["V"] * 4
    put(server, {14: -1})
    admin.describe("lab/x", unit="K")
    until(lambda: units(home, [1, 10, 11, 14, 20, 30]) == ["K", "V", "K", "mixed", "K", "V"])
    assert "keeps 'V' for older samples, where its origin has" in said(caplog)


def test_samples_that_lie_closely_among_a_copys_own_have_a_mixed_unit(server, home, mirror, admin):
    put(server, {time: time for time in range(0, 100, 2)} | {500: 500}, unit="V")
    mirror()
    until(lambda: 500 in held(home))
    admin.clear("lab")
    put(server, {time: time for time in range(1, 100, 2)}, unit="kN")
    until(lambda: 99 in held(home))
    assert units(home, [0, 1, 2, 80, 81, 500]) == ["V", "kN", "V", "mixed", "mixed", "V"]


def test_a_wide_backfill_logs_one_correction(server, admin):
    for time, unit in [(10, "V"), (20, "V"), (5, "kN")]:
        with rbnb.Source("lab", server, cache=1, archive=1, backfill=time == 5) as source:
            for name in "xyz":
                source.register(name, unit=unit)
            source.flush(dict.fromkeys("xyz", 1), time=time)
    assert [each.kind for each in store_of(server).rings["lab"].corrections] == ["keep"]


def test_a_channel_is_still_renamed_after_its_origin_was_cleared(server, home, mirror, admin):
    put(server, {1: 1})
    mirror()
    arrives(home, [1])
    admin.clear("lab")
    admin.rename("lab/x", "lab/y")
    arrives(home, [1], "lab/y")


def test_a_backfill_relabels_nothing_that_only_the_copy_holds(server, home, mirror, admin):
    mirror(limits=LimitsRequest(archive=100))
    for time in (10, 20, 30):
        put(server, {time: time}, unit="V", cache=1, archive=2)
        until(lambda time=time: time in held(home))
    put(server, {15: 15}, unit="kN", backfill=True)
    until(lambda: 15 in held(home))
    put(server, {5: 5}, unit="N", backfill=True)
    until(lambda: 5 in held(home))
    put(server, {40: 40})
    arrives(home, [5, 10, 15, 20, 30, 40])
    assert units(home, [5, 10, 15, 20, 30, 40]) == ["N", "V", "kN", "V", "V", "V"]
    put(server, {19: 19, 21: 21}, unit="K", backfill=True)
    until(lambda: 21 in held(home))
    assert units(home, [10, 15, 19, 20, 21, 30]) == ["V", "kN", "K", "V", "K", "V"]


def test_other_data_protects_a_channel_only_while_it_is_held(server, home, mirror, admin):
    write(home, [0], archive=2)
    write(server, [1, 2])
    mirror(append=True)
    arrives(home, [1, 2])
    admin.rename("lab/x", "lab/y")
    arrives(home, [1, 2], "lab/y")


def test_a_restored_origin_is_copied_over_the_same_data(server, home, mirror):
    write(home, range(5))
    write(server, range(7))
    mirror(append=True)
    arrives(home, range(7))


def test_a_rename_onto_a_channel_of_the_copy(server, home, mirror, admin, caplog):
    put(server, {1: 1})
    mirror()
    arrives(home, [1])
    put(home, {0: 0}, channel="y", backfill=True)
    admin.rename("lab/x", "lab/y")
    put(server, {2: 2}, channel="y")
    arrives(home, [0, 2], "lab/y")
    assert held(home) == [1]
    until(lambda: "a channel of that name exists" in said(caplog))


def test_a_backfill_into_the_copy(server, home, mirror, admin):
    put(server, {10: 10, 20: 20}, unit="kN")
    running = mirror()
    arrives(home, [10, 20])
    put(home, {1: 1}, unit="V", backfill=True)
    put(home, {15: 15}, unit="kN", backfill=True)
    put(server, {15: 15, 30: 30})
    arrives(home, [1, 10, 15, 20, 30])
    admin.describe("lab/x", unit="N")
    until(lambda: units(home, [1, 10, 15, 30]) == ["V", "N", "N", "N"])
    admin.drop("lab/x")
    put(server, {40: 40})
    arrives(home, [1, 10, 15, 20, 30, 40])
    assert (running.refusals, mark(home).breaks) == ({}, 0)


def test_corrections_at_the_copy_outlast_a_reconnection(server, home, mirror, home_admin):
    put(server, {1: 1, 2: 2}, unit="V")
    mirror()
    arrives(home, [1, 2])
    home_admin.describe("lab/x", unit="mV")
    home_admin.hide("lab", 1, 2)
    home.restart()
    put(server, {3: 3})
    arrives(home, [2, 3])
    assert units(home, [2, 3]) == ["mV", "mV"]


def test_a_channel_that_is_dropped_at_the_copy_comes_back_described(
    server, home, mirror, home_admin
):
    put(server, {1: 1}, unit="V")
    mirror()
    arrives(home, [1])
    home_admin.drop("lab/x")
    put(server, {2: 2})
    arrives(home, [2])
    assert units(home, [2]) == ["V"]


@pytest.mark.parametrize("appended", [False, True])
def test_a_copy_with_a_mark_of_the_last_release(server, home, mirror, admin, monkeypatch, appended):
    def old_mark(mark):
        old = pb.Mark.FromString(mark.SerializeToString())
        old.ClearField("correction_cursor")
        old.ClearField("selection")
        return encode_mark(old)

    encode_mark = write_handler.encode_mark
    write(home, [0] * appended)
    write(server, range(1, 4))
    with monkeypatch.context() as patch:
        patch.setattr(write_handler, "encode_mark", old_mark)
        patch.setattr(Catalog, "disowned", lambda catalog: catalog)
        mirror(append=appended)
        arrives(home, range(1 - appended, 4))
        mirror.stop()
    admin.hide("lab", 1, 2)
    admin.rename("lab/x", "lab/y")
    put(server, {4: 4}, channel="y")
    mirror()
    arrives(home, [4] if appended else [2, 3, 4], "lab/y")
    assert held(home) == ([0, 1, 2, 3] if appended else [])


MARK = pb.Mark(source="lab", lineage=["origin"], ring_id="ring", correction_cursor={})


def as_mirror(server, *appends, **options):
    """Send appends as any writer could, and return the warnings in their acks."""
    opening = pb.Open(source="lab", session="one", **{"mirror": MARK, "append": True} | options)
    requests = [{"open": opening}, *({"append": each} for each in appends), {"close": {}}]
    with stub_of(server) as stub:
        replies = stub.Write(pb.WriteRequest(**each) for each in requests)
        return [warning for reply in replies for warning in reply.ack.warnings]


def test_a_writer_that_claims_to_be_a_mirror_cannot_undo_or_destroy(server, admin):
    put(server, {1: 1, 2: 2}, unit="V")
    span = admin.hide("lab", 1, 2)
    warnings = as_mirror(
        server,
        pb.Append(mark=MARK, correction={"kind": "drop", "subject": "x"}),
        pb.Append(mark=MARK, correction={"kind": "rename", "subject": "x", "new_name": "y"}),
        pb.Append(mark=MARK, correction={"kind": "unhide", "subject": span.id}),
        pb.Append(mark=MARK, correction={"kind": "unhide", "subject": ""}),
        pb.Append(mark=MARK, channels=[{"name": "x", "unit": "kN"}]),
    )
    assert len(warnings) == 3
    assert (held(server), units(server, [2])) == ([2], ["V"])
    with stub_of(server) as stub:
        reply = stub.MoveCopy(pb.MoveCopyRequest(source="new", former_names=["lab"], mirror=MARK))
    assert "it holds samples that are not from" in reply.refusal


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"correction": {"kind": "melt"}}, "of the kind 'melt'"),
        ({"correction": {"kind": "rename", "subject": "x", "new_name": "a*"}}, "a*"),
        ({"correction": {"kind": "unhide", "subject": "i" * 65}}, "64 bytes"),
        ({"correction": {"kind": "missed"}, "channels": [{"name": "x"}]}, "no frames, channels"),
        ({"hidden": [{"channels": ["x"], "start": 2, "end": 1}]}, "end before it starts"),
        ({"hidden": [{"channels": ["x"], "reason": "r" * 1025}]}, "1,024 bytes"),
        ({"hidden": [{"channels": ["x"], "before_frame": 1}]}, "beyond its append's frames"),
        ({"hidden": [{"channels": ["x"]}], "mark": None}, "only a mirror's append"),
    ],
)
def test_a_bad_append_of_a_mirror_changes_nothing(server, admin, fields, cause):
    write(server, [1])
    with pytest.raises(grpc.RpcError) as refusal:
        as_mirror(server, pb.Append(**{"mark": MARK} | fields))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in refusal.value.details()
    assert (held(server), admin.hidden(), mark(server).source) == ([1], [], "")
