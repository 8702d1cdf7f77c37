"""An import beside a live writer, among hidden samples, with `--replace`, and in other units."""

import random
from collections import Counter
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import rbnb
from rbnb.formats.tables.text.delimited import DelimitedTable
from rbnb.server.leases import Leases
from tests.processes import until
from tests.tokens import secret, tokens

EPOCH = 1_740_830_400  # noon on 1 March 2025


def write(name, rows, columns="a", unit=None):
    """Write rows, each a second and its values, or just a second that is its own value."""
    rows = (row if isinstance(row, tuple) else (row, row) for row in rows)
    lines = (",".join(map(str, [EPOCH + second, *values])) + "\n" for second, *values in rows)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"time,{columns}\n" + f"s,{unit}\n" * bool(unit) + "".join(lines))


def window(sink, name="a", **options):
    return sink.request(f"lab/{name}", last="inf", **options)[f"lab/{name}"]


def held(sink, name="a", **options):
    series = window(sink, name, **options)
    seconds = series.times.astype("M8[s]").astype(int) - EPOCH
    return [*zip(seconds.tolist(), series.values.tolist(), strict=True)]


def plain(*seconds):
    return [(second, second) for second in seconds]


def units(sink, *seconds):
    return [sink.request("lab/a", start=EPOCH + each)["lab/a"].unit for each in seconds]


def send(source, seconds, **more):
    for second in seconds:
        source.flush({"a": float(second), **more}, time=EPOCH + second)
    source.sync()


@pytest.fixture
def bring(cli):
    return lambda *arguments, **how: cli("import", *arguments, "--source", "lab", **how)


@pytest.fixture(params=["one frame", "short frames"])
def frames(request, monkeypatch):
    """Read tables whole, or about two rows at a time. Both must give the same."""
    if request.param == "short frames":
        monkeypatch.setattr(DelimitedTable, "_chunk_size", lambda table: 20)


def state(sink, admin):
    return sink.sources("lab")[0].frames, admin.hidden("lab")


@pytest.mark.parametrize("server", ["alone", "cluster"], indirect=True)
def test_a_hole_is_filled_beside_the_live_writer(bring, source, sink, frames):
    send(source, [2, 3, 8])
    write("card.csv", range(8))
    with sink.monitor("lab/a") as monitor:
        assert next(monitor)["lab/a"].values.tolist() == [8]
        assert bring("card.csv").lines[-2:] == [
            "Samples are late, so this is a backfill: monitors and triggers pass over it.",
            "Samples: 6 new, 2 in the ring already.",
        ]
        send(source, [9])
        assert next(monitor)["lab/a"].values.tolist() == [9]
    assert held(sink) == plain(*range(10))


def test_newer_rows_beside_the_live_writer_are_a_backfill_too(bring, source, sink):
    send(source, [0])
    write("card.csv", [1, 2])
    assert "The ring has another writer" in bring("card.csv").out
    send(source, [3])
    assert held(sink) == plain(0, 1, 2, 3)


@pytest.mark.parametrize("server", ["alone", "cluster"], indirect=True)
def test_a_file_that_goes_on_is_seen_by_monitors(bring, sink):
    write("1.csv", [0, 1])
    write("2.csv", [1, 2])
    bring("1.csv")
    with sink.monitor("lab/a") as monitor:
        next(monitor)
        assert "backfill" not in bring("2.csv").out
        assert next(monitor)["lab/a"].values.tolist() == [2]


def test_a_writer_that_may_come_back_is_not_waited_for(bring, relay, sink, monkeypatch):
    acquire, waits = Leases.acquire, []

    def noting_the_wait(leases, source, session, peer, wait):
        waits.append(wait)
        return acquire(leases, source, session, peer, wait)

    monkeypatch.setattr("rbnb.wire.transport.LEASE_SECONDS", 3600)
    with rbnb.Source("lab", relay.address) as station:
        send(station, [0])
        relay.cut(refuse=True)
        monkeypatch.setattr(Leases, "acquire", noting_the_wait)
        until(lambda: not sink.sources("lab")[0].connected)
        write("card.csv", [1])
        assert "backfill" in bring("card.csv").out and waits == [0]
        relay.cut()
        send(station, [2])
    assert held(sink) == plain(0, 1, 2)


def test_a_mirrors_copy_is_filled_and_corrected(bring, server, source, tmp_path):
    send(source, [0, 4])
    config = {"mirrors": {"field": {"patterns": ["lab"], "from": server.address}}}
    with rbnb.Server(tmp_path / "far", config=config) as far, rbnb.Sink(far) as sink:
        until(lambda: sink.channels("lab/a") and held(sink) == plain(0, 4))
        write("card.csv", [0, 1, 2])
        assert "2 new, 1 in" in bring("card.csv", server=far.address).out
        write("card.csv", [(1, "", 0), (2, 20, 0)], "a,b")
        assert bring("card.csv", "--replace", server=far.address).status == 0
        send(source, [5])
        until(lambda: held(sink) == [(0, 0), (2, 20), (4, 4), (5, 5)])


def test_a_refusal_names_the_first_time_and_comes_before_any_write(bring, source, sink, frames):
    send(source, [7, 8, 9], b="on")
    write("card/1.csv", [(0, 0, "on")], "a,b")
    write("card/2.csv", [(n, n + (n == 9), "off" if n == 8 else "on") for n in range(1, 12)], "a,b")
    error = bring("card").error
    assert "2.csv: lab/b has 'on' at 2025-03-01T12:00:08Z, and the file has 'off'" in error
    assert held(sink) == plain(7, 8, 9)


def test_a_file_with_no_dates_is_not_mixed_into_its_last_import(bring, sink):
    Path("log.csv").write_text("time,a\n0,1\n3600,2\n")
    bring("log.csv")
    assert "give its --start" in bring("log.csv").error
    assert window(sink).values.tolist() == [1, 2]


def test_two_runs_are_not_interleaved(bring, cli, sink):
    Path("log.csv").write_text("a\n1\n2\n3\n")
    assert bring("log.csv", "--rate", 1, "--start", EPOCH).status == 0
    cli("export", "lab", "-o", "1.npz")
    shifted = "log.csv", "--rate", 1, "--start", EPOCH + 0.5
    assert "another run of samples between the file's" in bring(*shifted).error
    assert bring(*shifted, "--replace").status == 0
    assert window(sink).values.tolist() == [1, 1, 2, 3]
    cli("export", "lab", "-o", "2.npz")
    assert "have different runs of 'a'" in cli("import", "1.npz", "2.npz", "--source", "two").error


class TestHidden:
    def test_a_hidden_day_does_not_come_back(self, bring, sink, admin, frames):
        write("card.csv", range(6))
        bring("card.csv")
        admin.hide("lab", EPOCH + 1, EPOCH + 9)
        result = bring("card.csv")
        assert "stay hidden: 5." in result.out and "0 new, 6 in the ring already" in result.out
        assert held(sink) == plain(0)

    def test_a_replaced_value_does_not_come_back(self, bring, sink):
        write("wrong.csv", range(3))
        write("right.csv", [(1, 10)])
        bring("wrong.csv"), bring("right.csv", "--replace")
        assert "stay hidden: 1." in bring("wrong.csv").out
        assert held(sink) == [(0, 0), (1, 10), (2, 2)]
        assert bring("wrong.csv", "--replace").status == 0
        assert held(sink) == plain(0, 1, 2)

    def test_other_values_take_the_place_of_hidden_ones(self, bring, source, sink, admin):
        send(source, range(3))
        admin.hide("lab", EPOCH + 1, None)
        write("card.csv", [(1, 10), (2, 2)])
        assert "1 new, 1 in the ring already" in bring("card.csv").out
        assert held(sink) == [(0, 0), (1, 10)]


class TestReplace:
    def test_no_old_sample_is_left_between_the_rows(self, bring, source, sink, admin, frames):
        send(source, range(40), b=1.0)
        rows = [(second, -1) for second in range(3, 37, 3)]
        write("card.csv", rows)
        said = bring("card.csv", "--replace").out
        assert "replaced, and so hidden: 34." in said and "Samples: 12 new, 0 in" in said
        assert held(sink) == [*plain(0, 1, 2), *rows, *plain(37, 38, 39)]
        assert len(held(sink, "b")) == 40
        before = state(sink, admin)
        assert bring("card.csv", "--replace").lines[-1] == "There is nothing new to store."
        assert state(sink, admin) == before

    def test_nor_where_its_first_and_last_cells_are_empty(self, bring, source, sink, frames):
        send(source, range(7), b=1.0, c=1.0)
        write("card.csv", [(1, 1, "", ""), (3, 3, 1, ""), (5, 5, "", "")], "a,b,c")
        assert bring("card.csv", "--replace").status == 0
        assert held(sink) == plain(0, 1, 3, 5, 6)
        assert held(sink, "b") == [(0, 1), (3, 1), (6, 1)]
        assert held(sink, "c") == [(0, 1), (6, 1)]

    def test_only_what_differs_is_hidden(self, bring, source, sink):
        send(source, range(5))
        write("card.csv", [0, 1, (2, 20), 3, 4])
        assert "1 new, 4 in the ring already" in bring("card.csv", "--replace").out
        assert len(held(sink, hidden=True)) == 6

    def test_the_time_between_two_files_is_kept(self, bring, source, sink):
        send(source, range(7))
        write("card/1.csv", [(0, -1), (2, -1)])
        write("card/2.csv", [(4, -1), (6, -1)])
        write("card/other.csv", [0, 6], "b")
        assert bring("card", "--replace").status == 0
        assert held(sink) == [(0, -1), (2, -1), (3, 3), (4, -1), (6, -1)]

    def test_only_empty_first_or_last_cells_take_more_than_the_right_to_write(self, bring, frames):
        config, token = tokens(desk={"write": ["*"], "read": ["*"]}), secret("desk")
        with rbnb.Server(config=config) as server, rbnb.Sink(server, token=token) as sink:
            replace = partial(
                bring, "card.csv", "--replace", "--token", token, server=server.address
            )
            for rows in ([*range(17)], [(second, -1) for second in range(0, 17, 2)]):
                write("card.csv", rows)
                assert replace().status == 0
            write("card.csv", [(0, "", 0), (2, 5, 0)], "a,b")
            assert "must hide samples of 'lab/a'" in replace().error
            assert held(sink) == rows

    def test_a_dry_run_counts_and_hides_nothing(self, bring, source, sink, admin):
        send(source, range(3), b=1.0)
        write("card.csv", [(0, 5, ""), (2, 5, "")], "a,b")
        assert "so hidden: 6." in bring("card.csv", "--replace", "--dry-run").out
        assert held(sink) == plain(0, 1, 2) and not admin.hidden()

    def test_a_run_stays_a_run(self, bring, sink, frames):
        for value in (1, 2):
            Path("log.csv").write_text("a\n" + f"{value}\n" * 50)
            assert bring("log.csv", "--rate", 10, "--start", EPOCH, "--replace").status == 0
        series = window(sink)
        assert (series.values.tolist(), series.rate, series.gaps) == ([2] * 50, 10, [])


class TestRowsWithOneTime:
    ROWS = ((0, 1), (1, 7), (1, 7), (1, 7), (1, 8), (1, 7), (2, 7), (2, 7), (3, 1))

    @pytest.mark.parametrize("flags", [[], ["--replace"]])
    def test_all_are_kept_once(self, bring, source, sink, admin, frames, flags):
        send(source, [9])
        write("card.csv", self.ROWS)
        assert "9 new" in bring("card.csv", *flags).out
        before = state(sink, admin)
        assert "0 new, 9 in" in bring("card.csv", *flags).out
        assert held(sink) == [*self.ROWS, (9, 9)] and state(sink, admin) == before

    def test_a_file_that_was_cut_off_among_them_is_completed(self, bring, source, sink, frames):
        send(source, [9])
        write("card.csv", self.ROWS[:3])
        bring("card.csv")
        write("card.csv", self.ROWS)
        assert "6 new, 3 in" in bring("card.csv").out
        assert held(sink) == [*self.ROWS, (9, 9)]

    @pytest.mark.parametrize("runs", [["1.csv", "2.csv"], ["2.csv", "1.csv"], ["1.csv 2.csv"]])
    def test_a_logger_may_begin_its_next_file_among_them(self, bring, sink, runs):
        rows = [(0, 1), (0, 2), (1, 3), (1, 4), (2, 5), (2, 6)]
        write("1.csv", rows[:3])
        write("2.csv", rows[3:])
        for files in runs * 2:
            assert bring(*files.split()).status == 0
        assert sorted(held(sink)) == rows

    def test_overlapping_dumps_in_one_file_do_not_double_the_ring(self, bring, sink):
        write("log.csv", range(4))
        bring("log.csv")
        write("log.csv", [*range(4), *range(1, 6)])
        assert "2 new, 7 in" in bring("log.csv").out
        assert held(sink) == plain(*range(6))


@pytest.mark.parametrize("name", ["card.csv", "card.jsonl", "card.parquet", "card.npz"])
def test_each_format_may_have_its_times_in_any_order(bring, source, sink, name):
    send(source, [2, 9])
    seconds = np.array([3, 0, 5, 2, 1, 1, 4])
    columns = {"time": (seconds + EPOCH).astype("M8[s]"), "a": seconds.astype(float)}
    write("card.csv", seconds)
    Path("card.jsonl").write_text("".join(f'{{"time":{EPOCH + n},"a":{n}}}\n' for n in seconds))
    pyarrow.parquet.write_table(pyarrow.table(columns), "card.parquet")
    np.savez("card.npz", **columns)
    said = bring(name).out
    assert "Time goes back" in said and "6 new, 1 in" in said
    assert "0 new, 7 in" in bring(name).out
    assert held(sink) == plain(0, 1, 1, 2, 3, 4, 5, 9)


class TestChannelsType:
    @pytest.mark.parametrize(
        ("dtype", "cells"),
        [
            (
                "float32",
                ["21.3", "-0.1", "21.299999237060547", "21.2999992", "1e-7", "3.4028235e38"],
            ),
            ("float32", ["21.300000", "21.299999", "16777216", "inf", "3.4028235e38", "NaN"]),
            ("float32", ["1", "2", "100000000000000000"]),
            ("float16", ["21.3", "0.1", "65504"]),
            ("float64", ["1", "2", str(2**60)]),
            ("int16", ["-32768", "32767", "5.0", "1e3"]),
            ("uint8", ["0", "255", "7"]),
            ("int64", ["1.0", "2.0", "3"]),
            ("int64", ["1", str(2**63 - 1), "-3"]),
            ("uint64", ["1", str(2**53 + 1), "3"]),
        ],
    )
    def test_numbers_fill_a_hole_in_it(self, bring, source, sink, frames, dtype, cells):
        values = np.array([*map(Decimal, cells)]).astype(dtype)
        source.flush({"a": values[[0, -1]]}, times=[EPOCH, EPOCH + len(cells) - 1])
        source.sync()
        write("card.csv", enumerate(cells))
        assert f"{len(cells) - 2} new, 2 in the ring already" in bring("card.csv").out
        assert f"0 new, {len(cells)} in" in bring("card.csv").out
        np.testing.assert_array_equal(window(sink).values, values, strict=True)

    @pytest.mark.parametrize(
        ("dtype", "cell"),
        [
            *(("float32", each) for each in ["21.3000001", "16777217", "1e+39", "1e-50"]),
            *(("int16", each) for each in ["1.5", "32768", "nan", "inf"]),
            ("float16", "21.31234"),
            ("float64", str(2**53 + 1)),
            ("uint8", "-1"),
            ("uint64", "-1"),
            ("int64", str(2**63)),
        ],
    )
    def test_one_that_it_would_change_is_refused(self, bring, source, sink, frames, dtype, cell):
        source.flush({"a": np.zeros((), dtype)}, time=EPOCH)
        source.sync()
        write("card.csv", [(1, 1, 0), (2, "", 0), (3, cell, 0)], "a,b")
        assert (
            f"line 4: lab/a has dtype {dtype}, which cannot hold {cell}" in bring("card.csv").error
        )
        assert held(sink) == plain(0)

    def test_a_whole_number_that_was_rounded_in_reading_is_refused(self, bring, source):
        source.flush({"a": np.int64(0)}, time=EPOCH)
        source.sync()
        write("card.csv", [(1, f"{2**53 + 1}.0")])
        assert "cannot hold" in bring("card.csv").error

    def test_arrays_follow_it_too(self, bring, source, sink):
        source.flush({"a": np.float32([0.1, 0.2])}, time=EPOCH)
        source.sync()
        rows = f'{{"time":{EPOCH},"a":[0.1,0.2]}}\n{{"time":{EPOCH + 1},"a":[0.3,%s]}}\n'
        Path("card.jsonl").write_text(rows % "0.123456789012")
        assert "line 2: lab/a has dtype float32" in bring("card.jsonl").error
        Path("card.jsonl").write_text(rows % "0.4")
        assert "1 new, 1 in" in bring("card.jsonl").out
        np.testing.assert_array_equal(window(sink).values, np.float32([[0.1, 0.2], [0.3, 0.4]]))


class TestValuesAreComparedAsTheServerDoes:
    def test_a_zero_has_its_sign(self, bring, source, sink):
        send(source, [0, 1])
        write("card.csv", [(0, "-0.0"), 1])
        assert "has 0.0 at" in bring("card.csv").error
        assert "1 new, 1 in" in bring("card.csv", "--replace").out
        assert np.signbit(window(sink).values).tolist() == [True, False]

    def test_wherever_it_stands_in_the_file(self, bring, sink, frames):
        write("card.csv", [(second, "-0" if second % 9 else 1) for second in range(30)])
        assert bring("card.csv").status == 0
        assert np.signbit(window(sink).values).tolist() == [bool(n % 9) for n in range(30)]

    @pytest.mark.parametrize("seconds", [[0, 1], [0, 0]])
    @pytest.mark.parametrize("shape", [(2,), (2, 1)])
    def test_all_nans_are_alike(self, bring, source, sink, seconds, shape):
        times = (np.array(seconds) + EPOCH).astype("M8[s]")
        values = np.array([complex(np.nan, 1), complex(np.nan, 2)]).reshape(shape)
        source.flush({"a": values}, times=times)
        source.sync()
        values.real = np.copysign(values.real, -1)
        np.savez("card.npz", time=times, a=values)
        assert "0 new, 2 in" in bring("card.npz").out
        values.imag += 2
        np.savez("card.npz", time=times, a=values)
        assert "and the file has" in bring("card.npz").error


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


@pytest.mark.parametrize("flags", [[], ["--replace"]])
@pytest.mark.parametrize("flushes", [1, 4])
def test_an_import_that_was_cut_short_is_completed(
    bring, source, sink, monkeypatch, flags, flushes
):
    monkeypatch.setattr(DelimitedTable, "_chunk_size", lambda table: 20)
    source.register("a", unit="V")
    send(source, range(20) if flags else [-1])
    rows = [(second, 7) for second in [*range(0, 20, 2), 19] for _ in range(3)]
    write("card.csv", rows, unit="kN")
    flush, turns = rbnb.Source.flush, iter(range(flushes))

    def flush_a_few(*arguments, **options):
        if next(turns, None) is None:
            raise KeyboardInterrupt
        flush(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(rbnb.Source, "flush", flush_a_few)
        assert bring("card.csv", *flags).status == 130
    assert 0 < [value for _, value in held(sink)].count(7) - bool(flags) < len(rows) - 1
    assert bring("card.csv", *flags).status == 0
    assert [each for each in held(sink) if each[0] >= 0] == rows
    assert units(sink, 0, 10, 19) == ["kN"] * 3


def test_a_file_that_changes_after_its_check_is_refused(bring, sink, monkeypatch):
    write("card/1.csv", range(3))
    write("card/2.csv", range(3, 6))
    monkeypatch.setattr("rbnb.importer.file_import._KEPT_FILES", 1)
    monkeypatch.setattr(rbnb.Source, "register", lambda *_, **__: write("card/1.csv", range(9)))
    assert "1.csv: it has changed during the import" in bring("card").error
    assert sink.channels() == []


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_pieces_in_any_order_give_the_whole(bring, source, sink, admin, frames, seed):
    dice = random.Random(seed)
    rows = [
        (second, dice.choice([1, 2, "nan"]), dice.choice(["", "", "x", "y"]))
        for second in range(40)
        for _ in range(dice.choice([1, 1, 1, 3]))
    ]
    replaces = seed % 2
    if replaces:
        send(source, np.arange(0.5, 39).tolist(), b="old")
    for number, start in enumerate(range(0, 40, 5)):
        end = start + dice.randrange(6, 15)
        piece = [row for row in rows if start <= row[0] < end]
        dice.shuffle(piece) if number % 3 == 0 else piece.sort(
            key=lambda row: row[0] * (-1) ** number
        )
        write(f"card/{number}.csv", piece, "a,b")
    files = dice.sample(sorted(Path("card").iterdir()), 8)
    flags = ["--replace"] * replaces
    for some in (files[:1], files[1:2], files[2:]):
        assert bring(*some, *flags).status == 0
    for at, name in (1, "a"), (2, "b"):
        wanted = Counter(
            (row[0], str(row[at] if at == 2 else float(row[at]))) for row in rows if row[at]
        )
        assert Counter((second, str(value)) for second, value in held(sink, name)) == wanted
    before = state(sink, admin)
    assert bring("card", *flags).lines[-1] == "There is nothing new to store."
    assert state(sink, admin) == before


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


@pytest.mark.parametrize("zone", ["", "Z"])
@pytest.mark.parametrize("place", range(3))
def test_a_row_far_ahead_is_a_bad_row(bring, sink, frames, zone, place):
    rows = [f"2025-03-01T12:00:0{second}{zone},{second}\n" for second in (1, 2)]
    rows.insert(place, f"2099-01-01T00:00:00{zone},9\n")
    Path("card.csv").write_text("time,a\n" + "".join(rows))
    cause = f"line {place + 2}: 2099-01-01T00:00:00{zone} is over an hour ahead"
    refused = bring("card.csv")
    assert refused.status == 1 and cause in refused.err and "--skip-bad-rows" in refused.err
    assert cause in bring("card.csv", "--skip-bad-rows").out
    assert held(sink) == plain(1, 2)
    bring("card.csv", "--allow-future")
    assert window(sink).values.tolist() == [1, 2, 9]


def test_rows_that_a_zone_may_explain_are_skipped_only_once_it_is_given(bring, sink):
    soon = np.datetime64("now") + np.timedelta64(5, "h")
    Path("card.csv").write_text(f"time,a\n2025-03-01T13:00:01,1\n{soon},2\n")
    refused = bring("card.csv", "--skip-bad-rows")
    assert refused.status == 1 and "line 3" in refused.err and "--timezone" in refused.err
    bring("card.csv", "--skip-bad-rows", "--timezone", "+01:00")
    assert held(sink) == plain(1)


def test_a_dry_run_shows_the_digits_of_the_channels_type(bring, source):
    source.flush({"a": np.float32(1)}, time=EPOCH)
    source.sync()
    write("card.csv", [(0, 3.3)])
    assert ": 3.3\n" in bring("card.csv", "--replace", "--dry-run").out
