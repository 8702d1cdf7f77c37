"""Opens a sound file of any supported format, and reads its samples with their stored values.

Uncompressed WAV is read directly, with no library. All else goes through `decoder`.
"""

import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from rbnb.formats.libraries import require_soundfile
from rbnb.formats.sound.flac_blocks import FlacBlocks
from rbnb.formats.sound.label import SOFTWARE
from rbnb.formats.sound.samples import SampleFormat
from rbnb.formats.sound.wav_chunks import FLOAT, PCM, WavChunks
from rbnb.model.errors import InvalidArgument

_EXTENSIBLE = 0xFFFE
_PLAIN_DTYPES = {
    (PCM, 1): "uint8",
    (PCM, 2): "int16",
    **{(PCM, width): "int32" if width <= 4 else "int64" for width in range(3, 9)},
    (FLOAT, 4): "float32",
    (FLOAT, 8): "float64",
}


class SoundFile:
    """A sound file's format, label and samples. Its kind is found from its content, not its name.

    `exported` is true if its tags name rbnb as the software that wrote it.
    """

    sample_format: SampleFormat
    count: int | None  # None if the header does not give the number of samples

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._wav, self._flac = WavChunks(file), FlacBlocks(file)
        self.label = self._wav.label or self._flac.label
        self.notes = [*self._wav.notes]
        software = b"ISFT.{4}" + SOFTWARE.encode() + b"\0"
        self.exported = bool(re.search(software, self._wav.tags, re.DOTALL))
        self._batches: Callable[[int], Iterator[np.ndarray]] = self._plain_batches
        if not self._read_plain_format():
            self._read_coded_format()
        if made := re.match(
            rb"(\d{4}).(\d\d).(\d\d)(\d\d).(\d\d).(\d\d)", self._wav.broadcast[320:]
        ):
            text = b"%s-%s-%s %s:%s:%s" % made.groups()
            self.notes.append(
                f"Its Broadcast WAV time, {text.decode()}, has no zone and is not used."
            )

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Yield `size` samples at a time, with a column for each of the file's channels."""
        return self._batches(size)

    def _read_plain_format(self) -> bool:
        """Take the format from the header if this is uncompressed WAV, and return whether it is."""
        chunks = self._wav
        if not chunks.start or len(chunks.format) < 16:
            return False
        tag, columns, rate, _, row, bits = struct.unpack_from(
            chunks.order + "HHIIHH", chunks.format
        )
        width = -(-bits // 8)
        if tag == _EXTENSIBLE and len(chunks.format) >= 28:
            # The real tag starts a GUID, where big-endian writers give it 16 bits or 32.
            valid, *halves = struct.unpack_from(chunks.order + "H4xHH", chunks.format, 18)
            tag, bits = max(halves), valid or bits
        dtype = _PLAIN_DTYPES.get((tag, width))
        if not (dtype and rate and columns and row == columns * width):
            return False
        self.sample_format, self.count = (
            SampleFormat(rate, columns, dtype, width),
            chunks.nbytes // row,
        )
        if bits < 8 * width:
            self.notes.append(
                f"Its samples have {bits} valid bits in {8 * width}, and are kept as stored,"
                f" so in steps of {1 << 8 * width - bits:,}."
            )
        return True

    def _plain_batches(self, size: int) -> Iterator[np.ndarray]:
        assert self.count is not None
        row = self.sample_format.columns * self.sample_format.width
        with self._path.open("rb") as file:
            file.seek(self._wav.start)
            for done in range(0, self.count, size):
                wanted = min(size, self.count - done) * row
                if len(data := file.read(wanted)) < wanted:
                    raise InvalidArgument(f"{self._path} became shorter while it was read")
                yield self.sample_format.unpacked(data, big_endian=self._wav.order == ">")

    def _read_coded_format(self) -> None:
        require_soundfile(f"{self._path} is not a plain WAV file, and decoding it")
        from rbnb.formats.sound.decoder import SoundDecoder

        decoder = SoundDecoder(self._path, self._wav, self._flac)
        self.sample_format, self.count, self._batches = (
            decoder.sample_format,
            decoder.count,
            decoder.batches,
        )
        self.notes += decoder.notes
        self.exported |= decoder.exported
