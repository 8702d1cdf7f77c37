"""Series to a WAV or a FLAC file."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series

GAPS = ("close", "fill", "refuse")


def write_sound(
    chunks: Iterable[Mapping[str, Series]], path: Path, kind: str, gaps: str | None = None
) -> None:
    """`kind` is "wav" or "flac". With no `gaps`, they are closed up with a warning."""
    from rbnb.formats.wav import write_wav

    if kind != "wav" or gaps is not None:
        raise InvalidArgument("only WAV with its gaps closed up can be written so far")
    write_wav(chunks, path)
