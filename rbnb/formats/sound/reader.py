"""Reads a WAV or FLAC file for import.

Samples keep their stored values. Uncompressed WAV is read directly, with no library, and all else
goes through `decoder`.

A file that rbnb exported has a *label*: embedded metadata that restores its times and its channel.
The label also locates any *filler*, the silence that was written in place of gaps.
"""

import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from rbnb.formats.libraries import require_soundfile
from rbnb.formats.recording import FRAME_BYTES
from rbnb.formats.sound.flac_blocks import FlacBlocks
from rbnb.formats.sound.label import SOFTWARE, SoundLabel, UnusableLabel
from rbnb.formats.sound.samples import SampleFormat
from rbnb.formats.sound.wav_chunks import FLOAT, PCM, WavChunks
from rbnb.model.channel import MAX_RUNS, Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series
from rbnb.model.times import format_time
from rbnb.model.timing import Run, Timing, cut_segment

CHANNEL = "audio"

_NAMES_SHOWN = 8
_CHANGED_NOTE = "Its samples were changed after the export. Its times still fit them, and are kept."

_BROADCAST_TIME = re.compile(rb"(\d{4}).(\d\d).(\d\d)(\d\d).(\d\d).(\d\d)")
_EXTENSIBLE = 0xFFFE  # the format tag of WAVE_FORMAT_EXTENSIBLE
_PLAIN_DTYPES = {
    (PCM, 1): "uint8",
    (PCM, 2): "int16",
    **{(PCM, width): "int32" if width <= 4 else "int64" for width in range(3, 9)},
    (FLOAT, 4): "float32",
    (FLOAT, 8): "float64",
}


class SoundRecording:
    """A sound file as a `Recording`, with the one channel `audio`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = file = SoundFile(path)
        if file.count == 0:
            raise self._empty()
        self.notes = file.notes
        fmt = file.fmt
        channel = Channel(fmt.dtype, () if fmt.columns == 1 else (fmt.columns,))
        self._batch_size = max(FRAME_BYTES // channel.type.nbytes, 1)
        try:
            self._label = label = self._fitting_label()
        except UnusableLabel as reason:
            self._label = label = None
            self.notes.append(f"rbnb exported it with times, which cannot be used: {reason}.")
        self.dated = label is not None
        bits = 8 * fmt.width
        if label:
            channel, bits = label.channel, 32  # the label's own attributes say if it is 24 bits
            self.notes.extend(_notes_on(label))
        if channel.dtype == "int32":
            # 24-bit samples need an int32, so the channel remembers what to export them as.
            channel = replace(channel, attributes={"bits": bits, **channel.attributes})
        self._channel = channel

    def frames(self) -> Iterator[Mapping[str, Series]]:
        endless = Run(0, Fraction(self._file.fmt.rate), 0, 2**62)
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
        for batch in self._file.batches(self._batch_size):
            if self._label:
                crc32 = zlib.crc32(batch.data, crc32)
            yield batch
        if self._label and crc32 != self._label.crc32 and _CHANGED_NOTE not in self.notes:
            self.notes.append(_CHANGED_NOTE)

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
        fits = (label.fmt, label.count) == (file.fmt, file.count)
        # Removing filler, or converting back to another type, would destroy what an edit has added.
        # So the samples must then be unchanged.
        if fits and (label.filler or label.channel.dtype != file.fmt.dtype):
            crc32 = 0
            for batch in file.batches(self._batch_size):
                crc32 = zlib.crc32(batch.data, crc32)
            fits = crc32 == label.crc32
        if not fits:
            raise UnusableLabel(
                f"it was edited or resampled since, when it had {label.count:,} samples at"
                f" {label.fmt.rate} Hz from {format_time(label.first_time)}"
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


class SoundFile:
    """A sound file's format, label and samples. Its kind is found from its content, not its name.

    `exported` is true if its tags name rbnb as the software that wrote it.
    """

    fmt: SampleFormat
    count: int | None  # None if the header does not give the number of samples

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._wav, self._flac = WavChunks(file), FlacBlocks(file)
        self.label = self._wav.label or self._flac.label
        self.notes = [*self._wav.notes]
        software = b"ISFT.{4}" + SOFTWARE.encode() + b"\0"
        self.exported = bool(re.search(software, self._wav.tags, re.DOTALL))
        # Yields the given number of samples at a time, with a column for each channel.
        self.batches: Callable[[int], Iterator[np.ndarray]] = self._plain_batches
        if not self._read_plain_format():
            self._read_coded_format()
        # The date and time lie at byte 320 of Broadcast WAV's `bext` chunk.
        if made := _BROADCAST_TIME.match(self._wav.broadcast, 320):
            text = (b"%s-%s-%s %s:%s:%s" % made.groups()).decode()
            self.notes.append(f"Its Broadcast WAV time, {text}, has no zone and is not used.")

    def _read_plain_format(self) -> bool:
        """Take the format from the header if this is uncompressed WAV, and return whether it is."""
        wav = self._wav
        if not wav.start or len(wav.format) < 16:
            return False
        tag, columns, rate, _, row, bits = struct.unpack_from(wav.order + "HHIIHH", wav.format)
        width = -(-bits // 8)
        if tag == _EXTENSIBLE and len(wav.format) >= 28:
            # The real tag starts a GUID, where big-endian writers give it 16 bits or 32.
            valid, *halves = struct.unpack_from(wav.order + "H4xHH", wav.format, 18)
            tag, bits = max(halves), valid or bits
        dtype = _PLAIN_DTYPES.get((tag, width))
        if not (dtype and rate and columns and row == columns * width):
            return False
        self.fmt, self.count = SampleFormat(rate, columns, dtype, width), wav.nbytes // row
        if bits < 8 * width:
            self.notes.append(
                f"Its samples have {bits} valid bits in {8 * width}, and are kept as stored,"
                f" so in steps of {1 << 8 * width - bits:,}."
            )
        return True

    def _plain_batches(self, size: int) -> Iterator[np.ndarray]:
        assert self.count is not None
        with self._path.open("rb") as file:
            file.seek(self._wav.start)
            for done in range(0, self.count, size):
                wanted = min(size, self.count - done) * self.fmt.row_bytes
                if len(data := file.read(wanted)) < wanted:
                    raise InvalidArgument(f"{self._path} became shorter while it was read")
                yield self.fmt.unpacked(data, big_endian=self._wav.order == ">")

    def _read_coded_format(self) -> None:
        require_soundfile(f"{self._path} is not a plain WAV file, and decoding it")
        from rbnb.formats.sound.decoder import SoundDecoder

        decoder = SoundDecoder(self._path, self._wav, self._flac)
        self.fmt, self.count, self.batches = decoder.fmt, decoder.count, decoder.batches
        self.notes += decoder.notes
        self.exported |= decoder.exported
