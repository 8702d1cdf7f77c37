"""What the commands print: tables, JSON, notes and progress."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import click

PROGRESS_DELAY = 0.5


def printable(text: str) -> str:
    """Users' text on one line, with nothing left in it that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_json(value: object, *, indent: int | None = None) -> None:
    click.echo(json.dumps(_plain(value), indent=indent, allow_nan=False))


def progress(
    description: str, total: int | None, unit: str = " samples", *, hidden: bool = False
) -> Any:
    """A bar that shows only on a terminal, and only once the work has taken a moment."""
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


def _plain(value: Any) -> Any:
    """JSON has no NaN, no complex numbers and no bytes."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, bytes):
        from base64 import b64encode

        return b64encode(value).decode()
    return value
