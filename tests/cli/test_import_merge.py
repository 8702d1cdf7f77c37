"""An import beside a live writer, among hidden samples, and with `--replace`."""

import random
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import rbnb
from rbnb.formats.tables.text.delimited import DelimitedTable
from rbnb.server.leases import Leases
from tests.cli.cards import EPOCH, held, plain, send, state, units, window, write
from tests.processes import until
from tests.tokens import secret, tokens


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
