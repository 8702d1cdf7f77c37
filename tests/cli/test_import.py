"""An import into a ring that has some of the file, and an import of several files."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rbnb

EPOCH = 1_740_830_400  # noon on 1 March 2025


def write(name, seconds, value=lambda second: second):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("time,a\n" + "".join(f"{EPOCH + n},{value(n)}\n" for n in seconds))


def held(sink, name="lab/a"):
    return sink.request(name, reference="oldest", duration="inf")[name].values.tolist()


@pytest.fixture
def bring(cli):
    return lambda *arguments: cli("import", *arguments, "--source", "lab")


def test_a_grown_file_adds_only_its_new_rows(bring, sink):
    write("log.csv", range(3))
    assert bring("log.csv").status == 0
    write("log.csv", range(5))
    assert bring("log.csv").lines == [
        "lab/a: 2 x float64, 2025-03-01T12:00:03Z to 2025-03-01T12:00:04Z",
        "Samples: 2 new, 3 in the ring already.",
    ]
    assert bring("log.csv").lines[-1] == "There is nothing new to store."
    assert held(sink) == [0, 1, 2, 3, 4]


def test_new_rows_may_have_the_time_of_the_last_old_one(bring, sink):
    Path("log.csv").write_text(f"time,a\n{EPOCH},7\n{EPOCH},7\n")
    bring("log.csv")
    Path("log.csv").write_text(f"time,a\n{EPOCH},7\n{EPOCH},7\n{EPOCH},7\n{EPOCH},8\n")
    bring("log.csv")
    assert held(sink) == [7, 7, 7, 8]


def test_a_newest_first_file_whose_window_has_moved_on(bring, sink):
    write("buoy.csv", [2, 1, 0])
    bring("buoy.csv")
    write("buoy.csv", [4, 3, 2, 1])
    bring("buoy.csv")
    assert held(sink) == [0, 1, 2, 3, 4]


def test_a_value_that_was_caught_half_written_is_put_right_by_a_replace(bring, sink):
    Path("log.csv").write_text(f"time,a\n{EPOCH},1\n{EPOCH + 1},2")
    assert "has no line end" in bring("log.csv").out
    Path("log.csv").write_text(f"time,a\n{EPOCH},1\n{EPOCH + 1},25\n{EPOCH + 2},3\n")
    assert "has 2.0 at 2025-03-01T12:00:01Z, and the file has 25.0" in bring("log.csv").error
    assert "replaced, and so hidden: 1." in bring("log.csv", "--replace").out
    assert bring("log.csv").lines[-1] == "There is nothing new to store."
    assert held(sink) == [1, 25, 3]


@pytest.mark.parametrize(
    ("seconds", "new", "old"), [(range(2, 9), 3, 4), ([0, 1], 2, 0), ([4], 1, 0)]
)
def test_rows_that_fill_a_hole_are_counted_and_stored(bring, sink, seconds, new, old):
    write("log.csv", [2, 3, 6, 7])
    bring("log.csv")
    write("log.csv", seconds)
    assert bring("log.csv").lines[-1] == f"Samples: {new} new, {old} in the ring already."
    assert held(sink) == sorted({2, 3, 6, 7, *seconds})


def test_another_loggers_values_are_not_taken_for_rows_that_the_ring_has(bring, sink):
    write("attic.csv", range(3))
    write("cellar.csv", range(5), lambda second: second + 10)
    bring("attic.csv")
    assert bring("cellar.csv").error == (
        "cellar.csv: lab/a has 0.0 at 2025-03-01T12:00:00Z, and the file has 10.0: give --replace"
        " to put the file's values in place of the ring's, or choose another --source"
    )
    assert held(sink) == [0, 1, 2]


def test_another_loggers_only_row_at_the_newest_time_is_refused_too(bring, sink):
    write("attic.csv", [0])
    write("cellar.csv", [0], lambda second: 10)
    bring("attic.csv")
    assert "--replace" in bring("cellar.csv").error
    assert held(sink) == [0]


@pytest.mark.parametrize(("first", "second"), [("E4", "7"), (2**60, 7)])
def test_a_later_file_takes_the_type_that_the_ring_has(bring, sink, first, second):
    for at, value in enumerate([first, second]):
        write("log.csv", [at], {at: value}.get)
        assert bring("log.csv").status == 0
    assert held(sink) == [first, second]


def test_rows_that_the_ring_has_dropped_are_left_out_with_a_note(bring, sink):
    for count in (2, 4, 6):
        write("log.csv", range(count))
        result = bring("log.csv", "--cache", 1, "--archive", 2)
    assert "has dropped its oldest frames" in result.out
    write("log.csv", range(7))
    assert "that the ring has dropped are left out: 2." in bring("log.csv").out
    assert held(sink) == [4, 5, 6]
    assert "Samples: 4 new, 3 in" in bring("log.csv", "--archive", "all").out
    assert held(sink) == [*range(7)]


def test_a_ring_that_has_dropped_a_whole_channel_takes_only_its_later_rows(bring, server, sink):
    write("log.csv", range(10, 13))
    bring("log.csv", "--cache", 1, "--archive", 3)
    with rbnb.Source("lab", server) as source:
        for second in range(3):
            source.flush({"b": 0}, time=EPOCH + 50 + second)
    write("log.csv", range(9, 15))
    assert "dropped are left out: 3." in bring("log.csv").out
    assert held(sink) == [9, 13, 14]


def test_a_cleared_ring_takes_its_files_again_in_any_order(bring, cli, sink):
    write("1.csv", range(3))
    write("2.csv", range(3, 6))
    bring("1.csv", "2.csv")
    assert cli("ring", "clear", "lab", "--yes").status == 0
    bring("2.csv"), bring("1.csv")
    assert held(sink) == [*range(6)]


def test_a_new_column_is_stored_from_its_start(bring, sink):
    write("log.csv", range(2))
    bring("log.csv")
    Path("log.csv").write_text(f"time,a,b\n{EPOCH},0,5\n{EPOCH + 1},1,6\n{EPOCH + 2},2,7\n")
    assert bring("log.csv").status == 0
    assert (held(sink), held(sink, "lab/b")) == ([0, 1, 2], [5, 6, 7])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"time,b,a\n,,K\n{EPOCH - 9},1,280\n{EPOCH + 9},1,280\n", "lab/a is in °C, not K"),
        (f"time,b,a\n{EPOCH + 9},1,ERR\n", "--missing names marks"),
    ],
)
def test_a_column_that_its_channel_cannot_take_stores_nothing(bring, sink, text, cause):
    Path("log.csv").write_text(f"time,a\n,°C\n{EPOCH},1\n", "utf-8")
    bring("log.csv")
    Path("log.csv").write_text(text)
    assert cause in bring("log.csv").error
    assert [each.name for each in sink.channels()] == ["lab/a"]


@pytest.mark.parametrize("size", [["--archive", 1, "--cache", 1], ["--max-bytes", "1MiB"]])
def test_a_file_that_would_overflow_its_ring_stores_nothing(bring, sink, size):
    write("log.csv", range(300_000))
    assert "ring 'lab' is too small" in bring("log.csv", *size).error
    assert sink.sources() == []


def test_a_dry_run_shows_what_is_new_and_stores_nothing(bring, sink):
    write("log.csv", range(2))
    bring("log.csv")
    write("log.csv", range(6))
    assert bring("log.csv", "--dry-run").lines == [
        "lab/a: 4 x float64, 2025-03-01T12:00:02Z to 2025-03-01T12:00:05Z: 2.0, 3.0, 4.0 ...",
        "Samples: 4 new, 2 in the ring already.",
        "This was a dry run, so nothing is stored.",
    ]
    assert held(sink) == [0, 1]


def test_a_dry_run_with_no_source_needs_no_server(cli):
    write("log.csv", range(2))
    assert cli("import", "log.csv", "--dry-run", server=None).lines[0].startswith("a: 2 x float64")


def test_a_folder_is_stored_in_the_order_of_its_times(bring, sink):
    write("card/april.csv", range(4, 9))
    write("card/march.csv", range(6))
    write("card/may.csv", [])
    Path("card/photo.jpg").touch()
    result = bring("card")
    assert result.lines[0] == "lab/a: 9 x float64, 2025-03-01T12:00:00Z to 2025-03-01T12:00:08Z"
    assert result.lines[-1] == "Samples: 9 new, 0 in the ring already, 2 shared by files."
    assert "may.csv: It has no rows" in result.out and "photo.jpg" in result.err
    assert held(sink) == list(range(9))


def test_one_bad_file_among_several_stores_nothing(bring, sink):
    write("card/1.csv", range(3))
    Path("card/2.csv").write_text(f"time,a\n{EPOCH + 5},5\n{EPOCH + 6},6\n,4\n{EPOCH + 7},7\n")
    assert bring("card").error.startswith(f"card{os.sep}2.csv, line 4: the row has no time")
    assert sink.sources() == []


@pytest.mark.parametrize("seconds", [[1, 3, 5], [1]])
def test_files_fill_each_others_holes(bring, sink, seconds):
    write("card/1.csv", [0, 2, 4])
    write("card/2.csv", seconds)
    assert bring("card").status == 0
    assert held(sink) == sorted([0, 2, 4, *seconds])


@pytest.mark.parametrize("flags", [[], ["--replace"]])
@pytest.mark.parametrize("seconds", [[0, 2, 4, 6], [4, 5], [2]])
def test_files_that_differ_where_they_meet_store_nothing(bring, sink, seconds, flags):
    write("card/1.csv", [0, 2, 4])
    write("card/2.csv", seconds, lambda second: second + 10)
    error = bring("card", *flags).error
    assert f"card{os.sep}2.csv" in error and f"card{os.sep}1.csv" in error
    assert "source of its own" in error
    assert sink.sources() == []


def test_a_table_from_pandas_in_parquet_keeps_its_types(bring, sink):
    pandas = pytest.importorskip("pandas")
    index = pandas.date_range("2025-03-01 13:00", periods=2, freq="1ns", tz="Europe/Berlin")
    columns = {
        "count": np.array([2**62 + 1, -1]),
        "level": np.array([0.1, 2], np.float32),
        "state": pandas.Categorical(["on", None]),
        "open": [True, False],
    }
    pandas.DataFrame(columns, index).to_parquet("table.parquet")
    assert bring("table.parquet").status == 0
    answer = sink.request("lab/**", reference="oldest", duration="inf")
    assert {name: (each.dtype, each.values.tolist()) for name, each in answer.items()} == {
        "lab/count": ("int64", [2**62 + 1, -1]),
        "lab/level": ("float32", [np.float32(0.1), 2]),
        "lab/state": ("text", ["on"]),
        "lab/open": ("bool", [True, False]),
    }
    assert answer["lab/open"].times.astype(int).tolist() == [EPOCH * 10**9, EPOCH * 10**9 + 1]


def test_a_parquet_column_that_no_channel_holds_is_named(bring, sink):
    tags = pa.array([[("site", 1)]], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"time": [EPOCH], "a": [2], "tags": tags}), "table.parquet")
    assert "'tags' is of type map" in bring("table.parquet").error
    assert bring("table.parquet", "--columns", "a").status == 0
    assert held(sink) == [2]
