"""What the user says of a table, where the table cannot say it."""

from dataclasses import dataclass
from datetime import tzinfo
from fractions import Fraction


@dataclass(frozen=True, slots=True)
class Hints:
    """The options of `rbnb import` of the same names."""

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
