import numpy as np
import pytest

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.reader import TableRecording
from rbnb.formats.tables.text.text_file import TextFile


class Read:
    """All that a table gives, by channel."""

    def __init__(self, recording):
        self.values, self.nanoseconds, self.channels = {}, {}, {}
        for frame in recording.frames():
            for name, series in frame.items():
                self.channels[name] = series
                if len(series):
                    self.values.setdefault(name, []).extend(series.values.tolist())
                    self.nanoseconds.setdefault(name, []).extend(series.times.astype(int).tolist())
        self.notes = " ".join(recording.notes)
        self.units = {name: each.unit for name, each in self.channels.items() if each.unit}

    def times(self, name="a", unit="s"):
        return np.datetime_as_string(np.array(self.nanoseconds[name], "M8[ns]"), unit).tolist()


@pytest.fixture(params=["whole", "by line"])
def read(request, tmp_path, monkeypatch):
    """Read a table, in large chunks or line by line through the disk. Both must give the same."""
    if request.param == "by line":
        monkeypatch.setattr("rbnb.formats.tables.row_buffer._MAX_MEMORY_BYTES", 0)
        chunks = TextFile.chunks
        monkeypatch.setattr(
            TextFile, "chunks", lambda file, size, *more, **how: chunks(file, 1, *more, **how)
        )

    def recording(text, name="in.csv", **hints):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Read(TableRecording(path, "lab", Hints(**hints), lambda count: None))

    return recording
