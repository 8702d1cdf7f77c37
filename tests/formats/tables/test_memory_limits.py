"""Small files that hold much. They are decoded a little at a time, or refused before that."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rbnb
from rbnb.formats.tables import parquet
from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.reader import TableRecording
from rbnb.formats.tables.text import json_lines
from rbnb.formats.tables.text.text_file import TextFile

ROWS, TEXT = 200, "x" * 100_000  # 20 MB
LIMIT = 2 << 20


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(parquet, "MAX_WHOLE_BYTES", LIMIT)
    monkeypatch.setattr(parquet, "_MAX_BATCH_BYTES", LIMIT)
    monkeypatch.setattr(parquet, "_MAX_SLICE_BYTES", LIMIT)


def written(folder, column, metadata=None, **options):
    times = pa.array(1_700_000_000_000 + np.arange(len(column)), pa.timestamp("ms"))
    schema = pa.schema([("time", times.type), pa.field("x", column.type, metadata=metadata)])
    path = folder / "in.parquet"
    pq.write_table(pa.table([times, column], schema=schema), path, compression="zstd", **options)
    return path


def recording(path):
    return TableRecording(path, "lab", Hints(), lambda count: None)


def zeros(sizes):
    return pa.ListArray.from_arrays(np.cumsum([0, *sizes], dtype="i4"), np.zeros(sum(sizes)))


def late_texts():
    """Its first rows say nothing of the later ones."""
    return pa.array([None, *["a"] * 1000, *[TEXT] * ROWS])


DELTAS = {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}
LARGE = {
    "repeated text": (late_texts, {}),
    "categories": (lambda: late_texts().dictionary_encode(), {}),
    "in a struct": (lambda: pa.StructArray.from_arrays([late_texts()], ["a"]), {}),
    "deltas": (lambda: pa.array([TEXT] * ROWS), DELTAS),
    "blobs of one size": (lambda: pa.array([TEXT.encode()] * ROWS, pa.binary(len(TEXT))), {}),
    "silence": (lambda: zeros([12_500] * ROWS), {}),
}


@pytest.mark.parametrize(("make", "options"), LARGE.values(), ids=LARGE)
def test_parquet_is_decoded_in_small_batches(tmp_path, monkeypatch, make, options):
    path, sizes = written(tmp_path, column := make(), **options), []
    assert path.stat().st_size < 20_000
    iter_batches, decode = pq.ParquetFile.iter_batches, parquet._columns

    def measured(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            sizes.append(batch.nbytes)
            yield batch

    def decoded(batch):
        sizes.append(sum(each.nbytes for each in decode(batch)))
        return decode(batch)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", measured)
    monkeypatch.setattr(parquet, "_columns", decoded)
    for rows in parquet.ParquetTable(path, lambda count: None).chunks():
        sizes.append(sum(each.nbytes for each in rows.cells.values()))
    values = [series.values for frame in recording(path).frames() for series in frame.values()]
    assert sum(map(len, values)) in (ROWS, len(column) - 1)
    assert len(values[-1][-1]) in (len(TEXT), 12_500)
    assert max(sizes) < 2 * LIMIT


@pytest.mark.parametrize("kind", ["plain", "categories", "deltas"])
def test_one_long_text_does_not_cut_the_other_rows_into_small_chunks(tmp_path, kind):
    texts = ["x" * 200_000 if row == 5 else str(row % 7) for row in range(10_000)]
    column = pa.array(texts).dictionary_encode() if kind == "categories" else pa.array(texts)
    path = written(tmp_path, column, **(DELTAS if kind == "deltas" else {}))
    chunks = [*parquet.ParquetTable(path, lambda count: None).chunks()]
    assert len(chunks) < 10
    assert [text for each in chunks for text in each.cells[1].to_pylist()] == texts


WHOLE = {
    "one text": (lambda: pa.array([TEXT * ROWS]), {}),
    "one page": (lambda: pa.array([TEXT] * ROWS), {"use_dictionary": False}),
    "one array": (lambda: zeros([2_500_000]), {}),
    "one long array among short ones": (lambda: zeros([2_500_000] + [1] * ROWS), {}),
}


@pytest.mark.parametrize(("make", "options"), WHOLE.values(), ids=WHOLE)
def test_parquet_that_unpacks_in_one_piece_is_refused_unread(tmp_path, monkeypatch, make, options):
    path = written(tmp_path, make(), **options)
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(rbnb.InvalidArgument, match=r"in\.parquet: row group 1 unpacks to .* MiB"):
        recording(path)


def test_an_ordinary_large_row_group_is_read(tmp_path):
    column = pa.array(np.random.default_rng(0).random(500_000))
    frames = recording(written(tmp_path, column)).frames()
    assert np.array_equal(np.concatenate([each["x"].values for each in frames]), column)


@pytest.mark.parametrize(
    "text",
    ["[" * 100_000, '{"shape": 3}', '{"shape": ["a"]}', '{"dtype": 5}', '{"rate": [1]}'],
    ids=lambda text: text[:20],
)
def test_damaged_metadata_of_a_parquet_column_is_named(tmp_path, text):
    with pytest.raises(rbnb.InvalidArgument, match="metadata of column 'x' is damaged"):
        recording(written(tmp_path, pa.array([1.0]), {"rbnb": text}))


def test_json_lines_with_few_of_many_fields_on_each_come_in_small_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_MAX_CELLS", 1000)
    rows = [{"time": 1_700_000_000 + n, f"f{n % 100}": n} for n in range(300)]
    (path := tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    frames = [each for each in recording(path).frames() if any(map(len, each.values()))]
    assert max(map(len, frames)) < 40
    assert [n for each in frames if "f7" in each for n in each["f7"].values] == [7, 107, 207]


def test_a_long_name_is_not_repeated_for_each_field_below_it(tmp_path):
    rows = [{"time": 1_700_000_000, "a": 1}, {"time": 1_700_000_001, "k" * 2000: {"a": 1}}]
    (path := tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with pytest.raises(rbnb.InvalidArgument, match=r"line 2: .*nested too deeply"):
        recording(path)


def test_the_head_of_a_compressed_file_is_bounded_as_text(tmp_path):
    (path := tmp_path / "in.csv.gz").write_bytes(gzip.compress(f"{TEXT}\n".encode() * ROWS))
    assert len(TextFile(path, None, lambda count: None).head()) == 11
