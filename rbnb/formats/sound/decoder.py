"""Decodes FLAC and compressed WAV files with libsndfile."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile

from rbnb.formats.sound.flac_blocks import FlacBlocks, copy_as_24_bits
from rbnb.formats.sound.label import SOFTWARE
from rbnb.formats.sound.samples import SampleFormat
from rbnb.formats.sound.wav_chunks import UNKNOWN_SIZE, WavChunks, chunk, head
from rbnb.model.errors import InvalidArgument

# The dtype and the width in bytes for each encoding whose stored values can be kept as they are.
_EXACT_SUBTYPES = {
    "PCM_U8": ("uint8", 1),
    "PCM_S8": ("int8", 1),
    "PCM_16": ("int16", 2),
    "PCM_24": ("int32", 3),
    "PCM_32": ("int32", 4),
    "FLOAT": ("float32", 4),
    "DOUBLE": ("float64", 8),
}
# The dtype and the width in bytes for the FLAC bit depths that libsndfile refuses to open.
_RARE_FLAC_BITS = {12: ("int16", 2), 20: ("int32", 3), 32: ("int32", 4)}
_UNKNOWN_LENGTH = 2**63 - 1  # what libsndfile reports if it does not know the length


class SoundDecoder:
    """Reads a file's samples through libsndfile, and verifies FLAC's length and checksum."""

    def __init__(self, path: Path, wav_chunks: WavChunks, flac_blocks: FlacBlocks) -> None:
        self._path, self._wav, self._flac = path, wav_chunks, flac_blocks
        self.notes: list[str] = []
        with self._opened() as file:
            dtype, width = _EXACT_SUBTYPES.get(file.subtype, ("int16", 2))
            dtype, width = _RARE_FLAC_BITS.get(self._flac.bits, (dtype, width))
            if file.subtype not in _EXACT_SUBTYPES:
                self.notes.append(f"Its samples are {file.subtype_info}, and are decoded to int16.")
            self.fmt = SampleFormat(file.samplerate, file.channels, dtype, width)
            self.count: int | None = None if file.frames == _UNKNOWN_LENGTH else file.frames
            # Whether the tags name rbnb as the software that wrote the file.
            self.exported: bool = file.software.partition(" ")[0] == SOFTWARE

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Yield `size` samples at a time, with a column for each of the file's channels."""
        fmt, done, md5 = self.fmt, 0, hashlib.md5(usedforsecurity=False)
        bits = self._flac.bits or 8 * fmt.width
        with self._opened() as file:
            while done != self.count:
                try:
                    batch = _decode(file, min(size, file.frames - done), fmt, bits)
                except soundfile.LibsndfileError as error:
                    raise self._damaged(f"after {done:,} samples, {_cause(error)}") from None
                if not len(batch):
                    break
                done += len(batch)
                if self._flac.md5:
                    md5.update(fmt.packed(batch))
                yield batch
            if file.format == "FLAC" and self.count not in (None, done):
                raise self._damaged(f"it ends after {done:,} of its {self.count:,} samples")
        if self._flac.md5 not in (b"", md5.digest()):
            raise self._damaged("its samples do not match its MD5 checksum")

    @contextmanager
    def _opened(self) -> Iterator[soundfile.SoundFile]:
        """Open the file, or a corrected temporary copy of one that libsndfile would misread."""
        with ExitStack() as stack:
            path = self._path
            if self._wav.size_corrected and self._wav.format:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "mended.wav"
                self._copy_with_sizes(path)
            elif self._flac.bits in _RARE_FLAC_BITS:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "as24.flac"
                copy_as_24_bits(self._path, path)
            try:
                file = stack.enter_context(_UnseekableFile(path))
            except soundfile.LibsndfileError as error:
                raise self._unreadable(error) from None
            yield file

    def _copy_with_sizes(self, copy: Path) -> None:
        """Copy a WAV file whose header lacks its sizes, with the true ones in the copy's header."""
        order, size = self._wav.order, self._wav.nbytes
        start = b"WAVE" + chunk(b"fmt ", self._wav.format, order)
        if (whole := len(start) + 8 + size) > UNKNOWN_SIZE:
            raise InvalidArgument(f"{self._path} is compressed, and over the 4 GiB that WAV holds")
        with self._path.open("rb") as source, copy.open("wb") as file:
            file.write(head(b"RIFX" if order == ">" else b"RIFF", whole, order))
            file.write(start + head(b"data", size, order))
            source.seek(self._wav.start)
            shutil.copyfileobj(source, file)

    def _unreadable(self, error: soundfile.LibsndfileError) -> InvalidArgument:
        if (bits := self._flac.bits) in (8, 16, 24, *_RARE_FLAC_BITS):
            return self._damaged(_cause(error))
        if bits:
            return InvalidArgument(
                f"{self._path} is FLAC of {bits} bits, and only 8, 12, 16, 20, 24 and 32 can be"
                " read: flac --decode turns it into WAV"
            )
        kind = "FLAC" if self._path.suffix.lower() == ".flac" else "WAV"
        return InvalidArgument(f"{self._path} is not a {kind} file: {_cause(error)}")

    def _damaged(self, cause: str) -> InvalidArgument:
        rescue = "; flac --decode -F saves what it can" * bool(self._flac.bits)
        return InvalidArgument(f"{self._path} is damaged or cut off: {cause}{rescue}")


class _UnseekableFile(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that is only ever read forward."""

    def seekable(self) -> bool:
        """Stop soundfile from seeking after each read, which fails in FLAC of unknown length."""
        return False


def _decode(file: soundfile.SoundFile, count: int, fmt: SampleFormat, bits: int) -> np.ndarray:
    """Read `count` samples, with the values that the file stores."""
    read_as = "int16" if fmt.width == 1 else fmt.dtype
    batch: np.ndarray = file.read(count, read_as, always_2d=True)
    # libsndfile scales narrow integers up to fill the type that it reads them into.
    if spare := 8 * batch.itemsize - bits:
        batch >>= spare
    if fmt.dtype == "uint8":
        batch += 128
    return batch.astype(fmt.dtype, copy=False)


def _cause(error: soundfile.LibsndfileError) -> str:
    return str(error.error_string).removeprefix("Error : ").rstrip(".")
