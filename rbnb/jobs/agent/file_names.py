"""Checks and fills the template of an export's path.

Only ids, times and checked names go into a path. Metadata never does, since submitters control it.
"""

import re
from pathlib import Path
from string import Formatter

import numpy as np

from rbnb.config.toml import plain_name, to_path
from rbnb.formats.save import ExportOptions, checked_options
from rbnb.model.errors import InvalidArgument
from rbnb.model.jobs import JobInfo, task_name
from rbnb.model.times import format_time

_TIMES = ("start", "end")
_FIELDS = (*_TIMES, "id", "task", "trigger")
_SUFFIXES = (".csv", ".jsonl", ".ndjson", ".parquet", ".npz", ".wav", ".flac", "/")


def check_template(template: str) -> str:
    """Return the template if its fields and suffix are valid, or else raise `InvalidArgument`."""
    to_path(template, Path())
    try:
        fields = [each[1:] for each in Formatter().parse(template) if each[1] is not None]
    except ValueError as error:
        raise InvalidArgument(f"{template!r} has a stray brace: {error}") from None
    for name, style, conversion in fields:
        if name not in _FIELDS or conversion or (style and (name not in _TIMES or "{" in style)):
            raise InvalidArgument(
                f"{template!r} can hold only {', '.join(f'{{{each}}}' for each in _FIELDS)},"
                " and times such as {start:%Y/%m}"
            )
    if not {name for name, _, _ in fields} & {*_TIMES, "id"}:
        raise InvalidArgument(f"{template!r} needs {{start}} or {{id}}, to differ for each job")
    if not template.lower().endswith(_SUFFIXES):
        raise InvalidArgument(f"{template!r} must end in one of {' '.join(_SUFFIXES)}")
    return template


def style_for(template: str, *, units: bool = False, gaps: str | None = None) -> ExportOptions:
    """Return an export's checked options. The end of the template gives the file format."""
    kind = "folder" if template.endswith("/") else Path(template).suffix[1:]
    return checked_options(ExportOptions(kind, units, gaps))


def path_for(template: str, job: JobInfo) -> Path:
    """Fill the template for a job. With no window, both times are when the job was created."""
    filled = template.format(
        id=job.id,
        task=task_name(job.task),
        trigger=plain_name(job.trigger or "manual", "a trigger's name"),
        start=_Time(job.created if job.start is None else job.start),
        end=_Time(job.created if job.end is None else job.end),
    )
    return to_path(filled, Path())


class _Time:
    """Formats a time in UTC, by default with no character that a file system refuses."""

    def __init__(self, time: np.datetime64) -> None:
        self._time = time

    def __format__(self, style: str) -> str:
        if style:
            return format(self._time.astype("M8[us]").item(), style)
        return re.sub("[-:]", "", format_time(self._time))
