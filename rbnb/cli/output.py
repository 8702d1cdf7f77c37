"""What the commands print: tables, JSON, notes and progress."""

from __future__ import annotations

import json
import logging
import math
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.devices.readings.writer import ReadingWriter

PROGRESS_DELAY = 0.5  # seconds before a progress bar appears


def printable(text: str) -> str:
    """Escape the control characters in a text, so that it is one line and safe for a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def say(*lines: str) -> None:
    """Print lines for the user on stdout."""
    for line in lines:
        click.echo(printable(line))


def note(text: str) -> None:
    """Print a line for the user on stderr."""
    click.echo(printable(text), err=True)


def warn(text: object) -> None:
    note(f"rbnb: warning: {text}")


def confirm(question: str, subject: str) -> None:
    """Ask before data is destroyed, and fail unless the user agrees."""
    try:
        if click.confirm(question):
            return
    except click.Abort:
        click.echo()
    raise click.ClickException(f"{subject} is unchanged; answer yes, or pass --yes")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_json(value: object, *, indent: int | None = None) -> None:
    click.echo(json.dumps(_for_json(value), indent=indent, allow_nan=False))


def progress(
    description: str, total: int | None, unit: str = " samples", *, hidden: bool = False
) -> Any:
    """Return a progress bar, which shows only on a terminal and after a short delay."""
    from tqdm import tqdm

    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=PROGRESS_DELAY,
        leave=False,
        disable=hidden or None,
    )


def _for_json(value: Any) -> Any:
    """Replace what JSON lacks: NaN and infinity by None, complex by a pair, and bytes by base64."""
    if isinstance(value, Mapping):
        return {key: _for_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, complex):
        return _for_json([value.real, value.imag])
    if isinstance(value, bytes):
        from base64 import b64encode

        return b64encode(value).decode()
    return value


def describe_limits(info: rbnb.SourceInfo | rbnb.RingStatus) -> str:
    """Describe how much a ring keeps: its limits in frames, bytes and age, or "all"."""
    from rbnb.model.limits import format_size
    from rbnb.model.times import format_duration, to_duration

    limits = []
    if info.archive != "all":
        limits.append(
            counted(info.archive or info.cache, "frame") + " in memory" * (not info.archive)
        )
    if info.max_bytes is not None:
        limits.append(format_size(info.max_bytes))
    if info.max_age is not None:
        limits.append(format_duration(to_duration(info.max_age)))
    return ", ".join(limits) or "all"


def describe_size(sample_bytes: int, info: rbnb.SourceInfo | rbnb.RingStatus) -> list[str]:
    """Return a ring's cells for the columns SIZE and DISK, which mean the same in every table."""
    from rbnb.model.limits import format_size

    return [format_size(sample_bytes), format_size(info.disk_bytes) if info.archive else "-"]


def describe_stored(readings: ReadingWriter, noun: str) -> str:
    """Say how many readings were stored, and where. `noun` is what to call one, such as "line"."""
    channels = counted(len(readings.written), "channel")
    verb = "stored or spooled" if readings.source.pending else "stored"
    text = f"{verb} {counted(readings.stored, noun)} in {channels} of {readings.source.name}"
    repeats = readings.source.repeats
    return f"{text}; repeats passed over: {repeats:,}" if repeats else text


def try_note(text: str) -> None:
    """Print a note, and ignore it if stderr is gone."""
    with suppress(OSError):  # a terminal that has gone must not end a recording
        note(f"rbnb: {text}")


def silence_sound_drivers() -> None:
    """Point file descriptor 2 at the null device, and give Python a duplicate of the real stderr.

    ALSA and PortAudio write pages of text to descriptor 2 whenever they try a missing device. And
    sounddevice closes it while it looks for devices, which would swallow our own notes.
    """
    old = sys.stderr
    if old is not sys.__stderr__ or old is None or os.environ.get("RBNB_DEBUG"):
        return
    sys.stderr = os.fdopen(os.dup(2), "w", 1, old.encoding, "backslashreplace")
    for handler in logging.root.handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is old:
            handler.setStream(sys.stderr)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
