"""An import into a channel that has another unit, or has had several."""

import pytest

import rbnb
from tests.cli.cards import held, plain, send, units, write


class TestUnits:
    @pytest.fixture(autouse=True)
    def in_volts(self, source):
        source.register("a", unit="V")
        send(source, [0, 10, 20])

    def test_another_unit_holds_for_its_gap_alone(self, bring, source, sink, frames):
        write("card.csv", range(1, 10), unit="kN")
        assert "lab/a stays in V, and only the imported samples are in kN." in bring("card.csv").out
        assert "0 new, 9 in" in bring("card.csv").out
        send(source, [21])
        assert units(sink, 0, 1, 9, 10, 21) == ["V", "kN", "kN", "V", "V"]

    def test_among_stored_samples_it_is_refused(self, bring, sink, frames):
        write("card.csv", [*range(1, 10), *range(11, 20)], unit="kN")
        assert "lab/a is in V, not kN" in bring("card.csv").error
        assert held(sink) == plain(0, 10, 20)

    @pytest.mark.parametrize("seconds", [range(5, 16), [10]])
    @pytest.mark.parametrize("server", ["alone", "cluster"], indirect=True)
    def test_a_replace_brings_its_unit_even_with_equal_values(self, bring, sink, frames, seconds):
        write("card.csv", seconds, unit="kN")
        assert bring("card.csv", "--replace").status == 0
        assert units(sink, 0, seconds[0], 10, seconds[-1], 20) == ["V", "kN", "kN", "kN", "V"]
        assert bring("card.csv", "--replace").lines[-1] == "There is nothing new to store."
        assert held(sink) == plain(0, *seconds, 20)

    def test_it_is_not_passed_on_to_the_next_writer(self, bring, server, source, sink):
        source.close()
        for seconds in (range(23, 26), range(21, 29)):
            write("card.csv", seconds, unit="kN")
            assert bring("card.csv").status == 0
        with rbnb.Source("lab", server) as station:
            send(station, [30])
        assert units(sink, 20, 21, 24, 28, 30) == ["V", "kN", "kN", "kN", "V"]

    def test_nor_to_the_next_file(self, bring, sink):
        write("card/1.csv", [1, 2], unit="kN")
        write("card/2.csv", [11, 12])
        assert bring("card").status == 0
        assert units(sink, 2, 11) == ["kN", "V"]

    def test_files_that_overlap_must_have_one_unit(self, bring, sink):
        write("card/1.csv", [1, 3], unit="kN")
        write("card/2.csv", [2, 4], unit="V")
        assert "has 'a' in kN, and " in bring("card").error
        assert held(sink) == plain(0, 10, 20)


def test_a_file_with_no_unit_is_told_which_of_several_it_gets(bring, source, sink):
    for unit, second in ("V", 1), ("kN", 10):
        source.register("a", unit=unit)
        send(source, [second])
    write("card.csv", [2])
    assert "its samples count as kN. If that is wrong, put a row" in bring("card.csv").out
    assert units(sink, 1, 2, 10) == ["V", "kN", "kN"]
    write("card.csv", [2], unit="V")
    assert "several units" not in bring("card.csv", "--replace").out
    assert units(sink, 1, 2, 10) == ["V", "V", "kN"]
    write("card.csv", [0, 11])
    assert "count as V, then as kN from 2025-03-01T" in bring("card.csv", "--dry-run").out
