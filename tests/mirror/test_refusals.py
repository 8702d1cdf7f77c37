"""What a mirror must not do to a ring, and what must not be done to its copy."""

import pytest

import rbnb
from tests.mirror.mirrors import arrives, held, mark, write
from tests.processes import until


def test_a_ring_that_holds_other_data_is_left_alone(server, home, mirror):
    write(server, range(5, 8))
    write(home, range(3))
    with pytest.raises(rbnb.InvalidArgument, match="'lab' already holds other data"):
        mirror()
    assert held(home) == [0, 1, 2]
    mirror(append=True)
    arrives(home, [0, 1, 2, 5, 6, 7])


def test_another_origin_with_the_same_name_is_other_data(server, home, mirror):
    write(server, range(3))
    mirror()
    arrives(home, range(3))
    with rbnb.Server() as second:
        write(second, range(5, 8))
        with pytest.raises(rbnb.InvalidArgument, match="already holds other data"):
            mirror(ends=(second, home))
    write(server, [3])
    arrives(home, range(4))


def test_other_channels_cannot_go_on_where_these_have_stopped(server, home, mirror):
    write(server, range(3))
    mirror("lab/x")
    arrives(home, range(3))
    with pytest.raises(rbnb.InvalidArgument, match="a copy of other channels"):
        mirror("lab")


def test_a_wider_pattern_goes_on_with_the_same_copy(server, home, mirror):
    write(server, range(3))
    mirror("lab")
    arrives(home, range(3))
    mirror.stop()
    mirror("**")
    write(server, [3])
    arrives(home, range(4))


def test_an_empty_ring_is_taken_with_its_sizes(server, home, mirror):
    write(server, range(5))
    write(home, [], archive=2)
    mirror()
    arrives(home, [3, 4])


def test_a_loop_that_forms_later_is_refused_and_the_rest_goes_on(server, home, mirror):
    mirror(prefix="a-")
    back = mirror(ends=(home, server), prefix="b-")
    write(server, range(3))
    write(home, range(3), "own")
    arrives(home, range(3), "a-lab/x")
    arrives(server, range(3), "b-own/x")
    (refusal,) = until(lambda: back.refusals)
    assert "a loop of mirrors: 'a-lab'" in refusal
    with rbnb.Sink(server) as sink:
        assert [info.name for info in sink.sources()] == ["b-own", "lab"]


def test_a_server_knows_itself_after_a_restart(server, home, mirror):
    write(server, range(3))
    mirror(prefix="a-")
    arrives(home, range(3), "a-lab/x")
    server.restart()
    with pytest.raises(rbnb.InvalidArgument, match="a loop"):
        mirror(ends=(home, server), prefix="b-")


def test_a_source_needs_takeover_to_write_a_copy(server, home, mirror):
    write(server, range(3))
    running = mirror()
    arrives(home, range(3))
    with pytest.raises(rbnb.SourceBusy, match="a mirror's copy of 'lab'"):
        write(home, [10])
    write(home, [10], takeover=True)
    assert not mark(home).source
    write(server, [11])
    until(lambda: "other data" in "".join(running.refusals))
    assert held(home) == [0, 1, 2, 10]


def test_of_two_alike_one_stands_by(server, home, mirror):
    write(server, range(3))
    first = mirror()
    arrives(home, range(3))
    mirror()
    assert [*until(lambda: first.refusals).values()] == [True]
    write(server, range(3, 6))
    arrives(home, range(6))


def test_a_full_destination_loses_nothing(server, mirror, tmp_path):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 0, "ballast": bytes(2 << 20)}, time=0)
    with rbnb.Server(tmp_path / "small", max_disk="1MB") as small:
        running = mirror(ends=(server, small))
        until(lambda: "max_disk" in "".join(running.refusals))
    with rbnb.Server(small.data, listen=small.address) as roomy:
        arrives(roomy, [0])
        mirror.stop()
