"""Exports series as a WAV or FLAC file.

The file gets a *label*: embedded metadata from which an import restores the samples' times.
*Filler* is the silence that `--gaps fill` writes in place of a gap.
"""

import tempfile
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rbnb.formats.sound.label import SOFTWARE, LabelWriter
from rbnb.formats.sound.samples import SampleFormat, SoundEncoder, silence
from rbnb.formats.sound.wav_writer import WavEncoder, WavWriter, apply_divisors
from rbnb.model.errors import DataWarning, InvalidArgument
from rbnb.model.limits import format_size
from rbnb.model.series import Series, timing_of
from rbnb.model.times import SECOND, format_time
from rbnb.model.timing import Run, Timing, time_in

if TYPE_CHECKING:
    from rbnb.formats.sound.flac_writer import FlacWriter

_MAX_FILLER_BYTES = 4 << 30  # so that a gap of a year does not fill the disk
_FILLER_VALUES = 1 << 18  # written at a time
_MAX_TAG_CHARACTERS = 480  # libsndfile ignores a tag of 2 KiB or more


def write_sound(
    chunks: Iterable[Mapping[str, Series]], path: Path, kind: str, gaps: str | None = None
) -> None:
    """Write chunks to a sound file. `kind` is "wav" or "flac".

    `gaps` is "close", "fill" or "refuse". With None, gaps are closed with a warning.
    """
    encoder, writer = _encoder_and_writer(kind)
    chunks = map(apply_divisors, chunks) if kind == "wav" else chunks
    taken = ((chunk, values) for chunk in chunks if (values := encoder.take(chunk)) is not None)
    first = next(taken, None)
    encoder.require_samples()
    assert first
    series = list(first[0].values())
    with (
        closing(writer(path, encoder.name, encoder.fmt, _tags(series))) as file,
        closing(LabelWriter()) as label,
        tempfile.SpooledTemporaryFile(1 << 20) as finished,
    ):
        runs = _RunWriter(file, label, encoder.fmt, fill=gaps == "fill")
        for chunk, values in chain([first], taken):
            if encoder.gaps and gaps == "refuse":
                raise InvalidArgument(
                    f"{encoder.name!r} has a gap that ends at {encoder.first_gap}, which"
                    f" {encoder.FORMAT} cannot show: choose another window or format,"
                    " or --gaps fill or close"
                )
            runs.add(timing_of(chunk[next(iter(chunk))]), values)
        runs.end_run()
        label.write(finished, series, encoder.fmt, runs.crc32)
        file.finish(finished)
    if encoder.gaps and gaps is None:
        warnings.warn(
            f"{encoder.FORMAT} cannot show gaps, so they are closed up: {encoder.gaps} in all, the"
            f" first ending at {encoder.first_gap}; an import restores them, and --gaps fill keeps"
            " them for other programs",
            DataWarning,
            stacklevel=4,
        )


def _encoder_and_writer(kind: str) -> "tuple[SoundEncoder, type[WavWriter | FlacWriter]]":
    if kind == "wav":
        return WavEncoder(), WavWriter
    from rbnb.formats.sound.flac_writer import FlacEncoder, FlacWriter  # it loads libsndfile

    return FlacEncoder(), FlacWriter


class _RunWriter:
    """Writes samples and filler to the file, and records each run in the label."""

    def __init__(
        self, file: "WavWriter | FlacWriter", label: LabelWriter, fmt: SampleFormat, fill: bool
    ) -> None:
        self._file, self._label, self._fmt, self._fill = file, label, fmt, fill
        self._run: Run | None = None  # the newest run, which the next chunk may continue
        self._filler = 0  # samples of filler before that run
        self._filled_bytes = 0
        self.crc32 = 0

    def add(self, timing: Timing, values: np.ndarray) -> None:
        """Write a chunk's samples, with filler in its gaps if that was asked for."""
        written = place = 0
        for run in timing.segments:
            assert isinstance(run, Run)
            pair = Timing.join([Timing([self._run] if self._run else []), Timing([run])])
            if self._run and len(pair.segments) == 2:
                self.end_run()
                self._filler = _missing(self._run, run) if self._fill and pair.gaps() else 0
                if self._filler:
                    self._write(values[written:place])
                    self._write_filler(self._filler, until=time_in(run, 0))
                    written = place
            newest = pair.segments[-1]
            assert isinstance(newest, Run)
            self._run = newest
            place += run.count
        self._write(values[written:])

    def end_run(self) -> None:
        assert self._run
        self._label.add(self._filler, self._run)

    def _write(self, values: np.ndarray) -> None:
        if len(values):
            self._file.write(values)
            self.crc32 = zlib.crc32(values.data, self.crc32)

    def _write_filler(self, count: int, until: int) -> None:
        _, columns, dtype, width = self._fmt
        self._filled_bytes += count * columns * width
        if self._filled_bytes > _MAX_FILLER_BYTES:
            raise InvalidArgument(
                f"filling the gaps up to {format_time(until)} would take over"
                f" {format_size(_MAX_FILLER_BYTES)}: choose a shorter window, or --gaps close"
            )
        batch = np.full((min(count, _FILLER_VALUES // columns), columns), silence(dtype), dtype)
        for done in range(0, count, len(batch)):
            self._write(batch[: count - done])


def _missing(before: Run, after: Run) -> int:
    """Return how many samples fit in the gap between two runs, rounded to the nearest."""
    return max(round((time_in(after, 0) - time_in(before, before.count)) * after.rate / SECOND), 0)


def _tags(series: Sequence[Series]) -> dict[str, str]:
    """Return the title, date and comment that other programs show for the file."""
    remarks = []
    for each in series:
        parts = [each.description, each.unit and f"unit: {each.unit}"]
        if remark := ", ".join(filter(None, parts)):
            remarks.append(f"{each.name}: {remark}" if len(series) > 1 else remark)
    tags = {
        "title": ", ".join(each.name for each in series),
        "date": format_time(timing_of(series[0]).first),
        "comment": "; ".join(remarks),
        "software": SOFTWARE,
    }
    return {
        tag: text.replace("\0", " ")[:_MAX_TAG_CHARACTERS] for tag, text in tags.items() if text
    }
