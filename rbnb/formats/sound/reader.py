"""A WAV or a FLAC file to import. One that rbnb exported has its times and metadata again."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from rbnb.formats.recording import FRAME_BYTES
from rbnb.formats.sound.label import Label, UnusableLabel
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
    """A `Recording`, with the one channel `audio`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = file = SoundFile(path)
        if file.count == 0:
            raise self._empty()
        self.notes = file.notes
        form = file.form
        channel = Channel(form.dtype, () if form.columns == 1 else (form.columns,))
        self._size = max(FRAME_BYTES // channel.type.nbytes, 1)
        try:
            self._label = label = self._fitting_label()
        except UnusableLabel as reason:
            self._label = label = None
            self.notes.append(f"rbnb exported it with times, which cannot be used: {reason}.")
        self.dated = label is not None
        bits = 8 * form.width
        if label:
            channel, bits = label.channel, 32  # one that was exported as 24-bit WAV says so itself
            self.notes.extend(_notes_on(label))
        if channel.dtype == "int32":
            # 24-bit samples need an int32, so the channel remembers what to export them as.
            channel = replace(channel, attributes={"bits": bits, **channel.attributes})
        self._channel = channel

    def frames(self) -> Iterator[Mapping[str, Series]]:
        endless = Run(0, Fraction(self._file.form.rate), 0, 2**62)
        runs = self._label.runs() if self._label else iter([(0, endless)])
        dtype, shape = self._channel.type
        empty = True
        for timing, values in _timed(self._blocks(), runs):
            if dtype == "uint8" and values.dtype == np.int8:  # as FLAC holds them
                values = values.view(np.uint8) ^ 0x80
            values = values.astype(dtype, copy=False).reshape(-1, *shape)
            empty = False
            yield {CHANNEL: Series(CHANNEL, self._channel, timing, values)}
        if empty:
            raise self._empty()

    def _blocks(self) -> Iterator[np.ndarray]:
        crc32 = 0
        for block in self._file.blocks(self._size):
            if self._label:
                crc32 = zlib.crc32(block.data, crc32)
            yield block
        if self._label and crc32 != self._label.crc32 and _CHANGED not in self.notes:
            self.notes.append(_CHANGED)

    def _fitting_label(self) -> Label | None:
        file = self._file
        if not file.label:
            if file.exported:
                raise UnusableLabel("they were lost when the file was edited or cut off")
            return None
        label = Label(file.label)
        fits = (label.form, label.count) == (file.form, file.count)
        # Taking filling out, or going back to another type, would destroy what an edit has added.
        if fits and (label.filling or label.channel.dtype != file.form.dtype):
            crc32 = 0
            for block in file.blocks(self._size):
                crc32 = zlib.crc32(block.data, crc32)
            fits = crc32 == label.crc32
        if not fits:
            raise UnusableLabel(
                f"it was edited or resampled since, when it had {label.count:,} samples at"
                f" {label.form.rate} Hz from {format_time(label.first_time)}"
            )
        return label

    def _empty(self) -> InvalidArgument:
        return InvalidArgument(f"{self._path} has no samples")


def _timed(
    blocks: Iterable[np.ndarray], runs: Iterator[tuple[int, Run]]
) -> Iterator[tuple[Timing, np.ndarray]]:
    """The samples of each block that are no filling, with their times."""
    filling, run = next(runs)
    used = 0  # of that run
    for block in blocks:
        place, segments, parts = 0, [], []
        while place < len(block):
            if used == run.count:
                (filling, run), used = next(runs), 0
            skipped = min(filling, len(block) - place)
            filling, place = filling - skipped, place + skipped
            if count := min(run.count - used, len(block) - place):
                segments.append(cut_segment(run, used, used + count))
                parts.append(block[place : place + count])
                used, place = used + count, place + count
            if parts and (place == len(block) or len(parts) == MAX_RUNS):
                yield Timing(segments), np.concatenate(parts)
                segments, parts = [], []


def _notes_on(label: Label) -> Iterator[str]:
    names = ", ".join(label.names[:_NAMES_SHOWN])
    if (more := len(label.names) - _NAMES_SHOWN) > 0:
        names += f" and {more:,} more"
    yield f"It was exported from {names}, and holds its own times."
    if len(label.names) > 1 and "channels" not in label.channel.attributes:
        yield "Their own names, units and descriptions are too long for one channel to keep."
    if label.filling:
        yield f"The samples that filled its gaps, {label.filling:,} in all, are left out."
