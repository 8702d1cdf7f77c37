"""Reads a WAV or FLAC file for import. A file that rbnb exported regains its times and metadata."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from rbnb.formats.recording import FRAME_BYTES
from rbnb.formats.sound.label import SoundLabel, UnusableLabel
from rbnb.formats.sound.sound_file import SoundFile
from rbnb.model.channel import MAX_RUNS, Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series
from rbnb.model.times import format_time
from rbnb.model.timing import Run, Timing, cut_segment

CHANNEL = "audio"

_NAMES_SHOWN = 8
_CHANGED = "Its samples were changed after the export. Its times still fit them, and are kept."


class SoundRecording:
    """A sound file as a `Recording`, with the one channel `audio`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = file = SoundFile(path)
        if file.count == 0:
            raise self._empty()
        self.notes = file.notes
        sample_format = file.sample_format
        channel = Channel(
            sample_format.dtype, () if sample_format.columns == 1 else (sample_format.columns,)
        )
        self._size = max(FRAME_BYTES // channel.type.nbytes, 1)
        try:
            self._label = label = self._fitting_label()
        except UnusableLabel as reason:
            self._label = label = None
            self.notes.append(f"rbnb exported it with times, which cannot be used: {reason}.")
        self.dated = label is not None
        bits = 8 * sample_format.width
        if label:
            channel, bits = label.channel, 32  # the label's own attributes say if it is 24 bits
            self.notes.extend(_notes_on(label))
        if channel.dtype == "int32":
            # 24-bit samples need an int32, so the channel remembers what to export them as.
            channel = replace(channel, attributes={"bits": bits, **channel.attributes})
        self._channel = channel

    def frames(self) -> Iterator[Mapping[str, Series]]:
        endless = Run(0, Fraction(self._file.sample_format.rate), 0, 2**62)
        runs = self._label.runs() if self._label else iter([(0, endless)])
        dtype, shape = self._channel.type
        empty = True
        for timing, values in _timed(self._batches(), runs):
            if dtype == "uint8" and values.dtype == np.int8:  # FLAC stores uint8 as signed
                values = values.view(np.uint8) ^ 0x80
            values = values.astype(dtype, copy=False).reshape(-1, *shape)
            empty = False
            yield {CHANNEL: Series(CHANNEL, self._channel, timing, values)}
        if empty:
            raise self._empty()

    def _batches(self) -> Iterator[np.ndarray]:
        """Yield the file's samples, and add a note if they no longer match the label's checksum."""
        crc32 = 0
        for batch in self._file.batches(self._size):
            if self._label:
                crc32 = zlib.crc32(batch.data, crc32)
            yield batch
        if self._label and crc32 != self._label.crc32 and _CHANGED not in self.notes:
            self.notes.append(_CHANGED)

    def _fitting_label(self) -> SoundLabel | None:
        """Return the file's label, or None if it never had one.

        Raises `UnusableLabel` if the label was lost, or no longer describes the samples.
        """
        file = self._file
        if not file.label:
            if file.exported:
                raise UnusableLabel("they were lost when the file was edited or cut off")
            return None
        label = SoundLabel(file.label)
        fits = (label.sample_format, label.count) == (file.sample_format, file.count)
        # Removing filler, or converting back to another type, would destroy what an edit has added.
        # So the samples must then be unchanged.
        if fits and (label.filler or label.channel.dtype != file.sample_format.dtype):
            crc32 = 0
            for batch in file.batches(self._size):
                crc32 = zlib.crc32(batch.data, crc32)
            fits = crc32 == label.crc32
        if not fits:
            raise UnusableLabel(
                f"it was edited or resampled since, when it had {label.count:,} samples at"
                f" {label.sample_format.rate} Hz from {format_time(label.first_time)}"
            )
        return label

    def _empty(self) -> InvalidArgument:
        return InvalidArgument(f"{self._path} has no samples")


def _timed(
    batches: Iterable[np.ndarray], runs: Iterator[tuple[int, Run]]
) -> Iterator[tuple[Timing, np.ndarray]]:
    """Yield the times and values of the samples that are not filler, a frame at a time."""
    filler, run = next(runs)
    used = 0  # samples of that run that have been given
    for batch in batches:
        place, segments, parts = 0, [], []
        while place < len(batch):
            if used == run.count:
                (filler, run), used = next(runs), 0
            skipped = min(filler, len(batch) - place)
            filler, place = filler - skipped, place + skipped
            if count := min(run.count - used, len(batch) - place):
                segments.append(cut_segment(run, used, used + count))
                parts.append(batch[place : place + count])
                used, place = used + count, place + count
            if parts and (place == len(batch) or len(parts) == MAX_RUNS):
                yield Timing(segments), np.concatenate(parts)
                segments, parts = [], []


def _notes_on(label: SoundLabel) -> Iterator[str]:
    names = ", ".join(label.names[:_NAMES_SHOWN])
    if (more := len(label.names) - _NAMES_SHOWN) > 0:
        names += f" and {more:,} more"
    yield f"It was exported from {names}, and holds its own times."
    if len(label.names) > 1 and "channels" not in label.channel.attributes:
        yield "Their own names, units and descriptions are too long for one channel to keep."
    if label.filler:
        yield f"The samples that filled its gaps, {label.filler:,} in all, are left out."
