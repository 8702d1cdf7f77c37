"""Parsing of times and time zones that arrive as text, in a command line, a URL or a config file.

This is apart from `times` because it needs no numpy, which `rbnb --help` must not load.
"""

import re
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any, cast
from zoneinfo import ZoneInfo

from rbnb.model.errors import InvalidArgument

_SECONDS = re.compile(r"[+-]?[0-9]+\.?[0-9]*(?:[eE][+-]?0*[0-9]{1,2})?")


def moment(text: str) -> Any:
    """Prepare a typed time for `to_time`.

    A number is seconds since the epoch, and becomes a `Decimal` so that it keeps every digit. Any
    other text is returned unchanged.
    """
    return Decimal(text) if _SECONDS.fullmatch(text) else text


def to_zone(text: str) -> tzinfo:
    """Parse a time zone: a name such as "Europe/Berlin", an offset such as "+01:00", or "UTC"."""
    try:
        if text.startswith(("+", "-")) or text in ("Z", "UTC"):
            return cast(tzinfo, datetime.strptime(text.replace("UTC", "Z"), "%z").tzinfo)
        return ZoneInfo(text)
    except (KeyError, OSError, ValueError):
        raise InvalidArgument(f"{text!r} is not a zone such as Europe/Berlin or +01:00") from None
