"""The user's options for reading a table, which supply what the file itself does not say.

They have a module of their own because importing a sound file needs them too, but not pyarrow.
"""

from dataclasses import dataclass
from datetime import tzinfo
from fractions import Fraction


@dataclass(frozen=True, slots=True)
class Hints:
    """The options of `rbnb import` that have the same names."""

    time: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: tzinfo | None = None
    rate: Fraction | None = None
    header_row: int | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    columns: tuple[str, ...] = ()
    skip_bad_rows: bool = False
    start: int | None = None
    follow: bool = False
    horizon: int | None = None  # the latest time that a row may have; None with `--allow-future`
