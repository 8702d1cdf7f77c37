"""The samples in a sound file, with the type and the values that it stores.

WAV's plain integers and floats are read as they lie. All that needs decoding goes to libsndfile.
"""

import hashlib
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile

from rbnb.formats import wav
from rbnb.formats.flac import FlacBlocks, copy_as_24_bits
from rbnb.formats.sound_label import SOFTWARE
from rbnb.formats.sound_samples import Form
from rbnb.formats.wav_chunks import WavChunks
from rbnb.model.errors import InvalidArgument

_EXTENSIBLE = 0xFFFE
_PLAIN_DTYPES = {
    (wav.PCM, 1): "uint8",
    (wav.PCM, 2): "int16",
    **{(wav.PCM, width): "int32" if width <= 4 else "int64" for width in range(3, 9)},
    (wav.FLOAT, 4): "float32",
    (wav.FLOAT, 8): "float64",
}
_EXACT_SUBTYPES = {
    "PCM_U8": ("uint8", 1),
    "PCM_S8": ("int8", 1),
    "PCM_16": ("int16", 2),
    "PCM_24": ("int32", 3),
    "PCM_32": ("int32", 4),
    "FLOAT": ("float32", 4),
    "DOUBLE": ("float64", 8),
}
_RARE_FLAC = {12: ("int16", 2), 20: ("int32", 3), 32: ("int32", 4)}  # by bits
_NO_COUNT = 2**63 - 1  # libsndfile's


class SoundFile:
    """The format is told by the content, whatever the name."""

    form: Form
    count: int | None  # None if only reading it all can tell

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._wav, self._flac = WavChunks(file), FlacBlocks(file)
        self.label = self._wav.label or self._flac.label
        self.notes = [*self._wav.notes]
        software = b"ISFT.{4}" + SOFTWARE.encode() + b"\0"
        self.exported = bool(re.search(software, self._wav.tags, re.DOTALL))
        self._is_plain = self._read_plain_format()
        if not self._is_plain:
            self._read_coded_format()
        if made := re.match(
            rb"(\d{4}).(\d\d).(\d\d)(\d\d).(\d\d).(\d\d)", self._wav.broadcast[320:]
        ):
            text = b"%s-%s-%s %s:%s:%s" % made.groups()
            self.notes.append(
                f"Its Broadcast WAV time, {text.decode()}, has no zone and is not used."
            )

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """So many samples at a time, in rows and columns."""
        return self._plain_blocks(size) if self._is_plain else self._decoded_blocks(size)

    def _read_plain_format(self) -> bool:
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
        self.form, self.count = Form(rate, columns, dtype, width), chunks.nbytes // row
        if bits < 8 * width:
            self.notes.append(
                f"Its samples have {bits} valid bits in {8 * width}, and are kept as stored,"
                f" so in steps of {1 << 8 * width - bits:,}."
            )
        return True

    def _plain_blocks(self, size: int) -> Iterator[np.ndarray]:
        assert self.count is not None
        row = self.form.columns * self.form.width
        with self._path.open("rb") as file:
            file.seek(self._wav.start)
            for done in range(0, self.count, size):
                wanted = min(size, self.count - done) * row
                if len(data := file.read(wanted)) < wanted:
                    raise InvalidArgument(f"{self._path} became shorter while it was read")
                yield self.form.unpacked(data, big_endian=self._wav.order == ">")

    def _read_coded_format(self) -> None:
        with self._decoder() as file:
            dtype, width = _EXACT_SUBTYPES.get(file.subtype, ("int16", 2))
            dtype, width = _RARE_FLAC.get(self._flac.bits, (dtype, width))
            if file.subtype not in _EXACT_SUBTYPES:
                self.notes.append(f"Its samples are {file.subtype_info}, and are decoded to int16.")
            self.form = Form(file.samplerate, file.channels, dtype, width)
            self.count = None if file.frames == _NO_COUNT else file.frames
            self.exported |= file.software.partition(" ")[0] == SOFTWARE

    def _decoded_blocks(self, size: int) -> Iterator[np.ndarray]:
        form, done, md5 = self.form, 0, hashlib.md5(usedforsecurity=False)
        bits = self._flac.bits or 8 * form.width
        with self._decoder() as file:
            while done != self.count:
                try:
                    block = _decode(file, min(size, file.frames - done), form, bits)
                except soundfile.LibsndfileError as error:
                    raise self._damaged(f"after {done:,} samples, {_cause(error)}") from None
                if not len(block):
                    break
                done += len(block)
                if self._flac.md5:
                    md5.update(form.packed(block))
                yield block
            if file.format == "FLAC" and self.count not in (None, done):
                raise self._damaged(f"it ends after {done:,} of its {self.count:,} samples")
        if self._flac.md5 not in (b"", md5.digest()):
            raise self._damaged("its samples do not match its MD5 checksum")

    @contextmanager
    def _decoder(self) -> Iterator[soundfile.SoundFile]:
        with ExitStack() as stack:
            path = self._path
            if self._wav.mended and self._wav.format:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "mended.wav"
                self._copy_with_sizes(path)
            elif self._flac.bits in _RARE_FLAC:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "as24.flac"
                copy_as_24_bits(self._path, path)
            try:
                file = _Forward(path)
            except soundfile.LibsndfileError as error:
                raise self._unreadable(error) from None
            with file:
                yield file

    def _copy_with_sizes(self, copy: Path) -> None:
        order, size = self._wav.order, self._wav.nbytes
        form = b"WAVE" + wav.chunk(b"fmt ", self._wav.format, order)
        if (whole := len(form) + 8 + size) > wav.UNKNOWN_SIZE:
            raise InvalidArgument(f"{self._path} is compressed, and over the 4 GiB that WAV holds")
        with self._path.open("rb") as source, copy.open("wb") as file:
            file.write(wav.head(b"RIFX" if order == ">" else b"RIFF", whole, order))
            file.write(form + wav.head(b"data", size, order))
            source.seek(self._wav.start)
            shutil.copyfileobj(source, file)

    def _unreadable(self, error: soundfile.LibsndfileError) -> InvalidArgument:
        if (bits := self._flac.bits) in (8, 16, 24, *_RARE_FLAC):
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


class _Forward(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Else soundfile seeks after each read, which fails in a FLAC file that has no count."""
        return False


def _decode(file: soundfile.SoundFile, count: int, form: Form, bits: int) -> np.ndarray:
    read_as = "int16" if form.width == 1 else form.dtype
    block: np.ndarray = file.read(count, read_as, always_2d=True)
    # libsndfile scales narrow integers up to fill the type that it reads them into.
    if spare := 8 * block.itemsize - bits:
        block >>= spare
    if form.dtype == "uint8":
        block += 128
    return block.astype(form.dtype, copy=False)


def _cause(error: soundfile.LibsndfileError) -> str:
    return str(error.error_string).removeprefix("Error : ").rstrip(".")
