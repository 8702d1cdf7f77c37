"""A copy follows its origin's ring to a new name."""

import pytest

import rbnb
from rbnb.config.mirror_spec import MirrorSpec, to_selection
from rbnb.mirror.copy import mark_for
from rbnb.wire import rbnb_pb2 as pb
from tests.mirror.mirrors import Mirrors, arrives, held, mark, names, put, said, stub_of, write
from tests.processes import until
from tests.tokens import secret, tokens


def test_a_renamed_source_whose_writer_goes_on(server, home, mirror, admin, meanwhile, caplog):
    with rbnb.Source("lab", server) as source, rbnb.Server() as third:
        source.flush({"x": 0}, time=0)
        source.sync()
        mirror(prefix="a-")
        with Mirrors(home, third) as second:
            second(prefix="b-")
            arrives(third, [0], "b-a-lab/x")
            with meanwhile(prefix="a-"):
                source.flush({"x": 1}, time=1)
                source.sync()
                admin.rename("lab", "old")
                source.flush({"x": 2}, time=2)
                source.sync()
            for copy, prefix in (home, "a-"), (third, "b-a-"):
                arrives(copy, [0, 1], f"{prefix}old/x")
                arrives(copy, [2], f"{prefix}lab/x")
                assert mark(copy, f"{prefix}lab").breaks == mark(copy, f"{prefix}old").lost == 0
    assert "replaced" not in said(caplog) and "gone" not in said(caplog)


@pytest.mark.parametrize(
    ("renames", "expected"),
    [
        (["at", "ba", "tb"], {"a": 1, "b": 0, "c": 2}),
        (["cd", "bc", "ab"], {"b": 0, "c": 1, "d": 2}),
        (["at", "ba", "cb", "tc"], {"a": 1, "b": 2, "c": 0}),
        (["at", "tu", "ua"], {"a": 0, "b": 1, "c": 2}),
    ],
)
def test_rings_take_each_others_names(server, home, mirror, admin, meanwhile, renames, expected):
    for value, name in enumerate("abc"):
        write(server, [value], name)
    mirror()
    until(lambda: all(held(home, f"{name}/x") for name in "abc"))
    with meanwhile():
        for old, new in renames:
            admin.rename(old, new)
        for name in expected:
            write(server, [9], name)
    for name, value in expected.items():
        arrives(home, [value, 9], f"{name}/x")
    assert names(home) == [f"{name}/x" for name in expected]


def test_a_copy_stays_if_its_new_name_is_taken(server, home, mirror, admin, meanwhile, caplog):
    write(server, [1], "lab")
    write(server, [0], "new")
    mirror()
    arrives(home, [1])
    arrives(home, [0], "new/x")
    with meanwhile():
        admin.delete("new")
        admin.rename("lab", "new")
    arrives(home, [0, 1], "new/x")
    assert held(home) == [1]
    assert "its copy 'lab' stays as it is" in said(caplog) and "exists already" in said(caplog)


def test_a_ring_that_was_only_opened_makes_way(server, home, mirror, admin):
    write(server, [1])
    mirror()
    arrives(home, [1])
    write(home, [], "new")
    admin.rename("lab", "new")
    arrives(home, [1], "new/x")
    assert names(home) == ["new/x"]


def test_a_copy_with_other_data_keeps_its_name(server, home, mirror, admin, caplog):
    write(server, [1])
    mirror()
    arrives(home, [1])
    put(home, {0: 0}, backfill=True)
    admin.rename("lab", "new")
    arrives(home, [1], "new/x")
    assert held(home) == [0, 1]
    assert "it holds samples that are not from" in said(caplog)


def test_a_copy_of_other_channels_keeps_its_name(server, home, mirror, admin, caplog):
    put(server, {1: 1})
    put(server, {2: 2}, channel="y")
    mirror(["lab/x", "new/y"])
    arrives(home, [1])
    admin.rename("lab", "new")
    arrives(home, [2], "new/y")
    assert names(home) == ["lab/x", "new/y"]
    assert "select other channels under the new name" in said(caplog)


def test_a_source_is_renamed_out_of_the_patterns_and_back(server, home, mirror, admin, caplog):
    write(server, [0])
    mirror("lab")
    arrives(home, [0])
    admin.rename("lab", "away")
    write(server, [1], "away")
    until(lambda: "has a name that the patterns leave out" in said(caplog))
    admin.rename("away", "lab")
    arrives(home, [0, 1])
    assert mark(home).lost == 0


def test_a_move_takes_the_right_to_write_both_names(server, mirror, tmp_path):
    config = tokens(both={"write": ["*"], "read": ["*"]}, new={"write": ["new"]})
    write(server, [0])
    with rbnb.Server(tmp_path / "guarded", config=config) as home:
        mirror(ends=(server, home), token=secret("both"))
        mirror.stop()
        with stub_of(server) as stub:
            (info,) = stub.ListSources(pb.ListSourcesRequest())
        request = pb.MoveCopyRequest(
            source="new", former_names=["lab"], mirror=mark_for(info, MirrorSpec(to_selection("*")))
        )
        with stub_of(home) as stub:
            for token, found in ("new", ""), ("both", "lab"), ("new", "new"):
                header = [("authorization", f"Bearer {secret(token)}")]
                assert stub.MoveCopy(request, metadata=header) == pb.MoveCopyReply(found=found)
