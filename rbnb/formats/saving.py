"""Series to a file of the format that its name asks for."""

import os
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from rbnb.formats.csv_writer import write_csv
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series


def save(chunks: Iterable[Mapping[str, Series]], destination: str | os.PathLike[str]) -> None:
    """The file appears only once it is whole, so a failure leaves no half of one."""
    path = Path(destination)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".wav"):
        raise InvalidArgument(f"cannot tell a format from {path.name!r}: end it in .csv or .wav")
    partial = path.with_name(f".rbnb-{secrets.token_hex(4)}.partial")
    try:
        partial.touch(exist_ok=False)
        if suffix == ".wav":
            from rbnb.formats.wav import write_wav  # it loads libsndfile

            write_wav(chunks, partial)
        else:
            with partial.open("w", encoding="utf-8", newline="") as file:
                write_csv(chunks, file)
        partial.replace(path)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # the name that was given
    finally:
        partial.unlink(missing_ok=True)
