import numpy as np
import pandas
import pyarrow.parquet as pq

import rbnb
from rbnb.formats.save import ExportOptions, save
from rbnb.formats.table_writers import parquet_writer


def test_no_sample_is_null_and_nan_is_a_sample(window, tmp_path):
    window(
        t=([1, 1], [np.nan, 2.5]),
        ok=([2], [True]),
        note=([1], [""]),
        raw=([2], [b"\0"]),
        grid=([2], np.arange(4, dtype="u1").reshape(1, 2, 2)),
        iq=([1], np.array([1 + 2j])),
    ).save(tmp_path / "out.parquet")
    columns = pq.read_table(tmp_path / "out.parquet").drop_columns("time").to_pydict()
    assert repr(columns.pop("t")) == "[nan, 2.5, None]"
    assert columns == {
        "ok": [None, None, True],
        "note": ["", None, None],
        "raw": [None, None, b"\0"],
        "grid": [None, None, [[0, 1], [2, 3]]],
        "iq": [[1, 2], None, None],
    }


def test_chunks_leave_in_row_groups_as_they_come(window, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_GROUP_BYTES", 1)
    chunks = (window(n=([second], np.array([second], "i2"))) for second in range(3))
    save(chunks, tmp_path / "out.parquet", ExportOptions())
    assert pq.read_metadata(tmp_path / "out.parquet").num_row_groups == 3
    table = pandas.read_parquet(tmp_path / "out.parquet")
    assert table.dtypes.astype(str).tolist() == ["datetime64[ns, UTC]", "int16"]
    assert table["n"].tolist() == [0, 1, 2]


def test_an_empty_map_gives_a_table_of_no_rows(tmp_path):
    rbnb.ChannelMap().save(tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"time": []}
