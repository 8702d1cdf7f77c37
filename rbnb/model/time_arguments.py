"""A time as it is typed in a command or an address, where a number is text too."""

import re
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any, cast
from zoneinfo import ZoneInfo

from rbnb.model.errors import InvalidArgument

_SECONDS = re.compile(r"[+-]?[0-9]+\.?[0-9]*(?:[eE][+-]?0*[0-9]{1,2})?")


def moment(text: str) -> Any:
    """A number is seconds since the epoch, with every digit kept. Other text is a time as it is."""
    return Decimal(text) if _SECONDS.fullmatch(text) else text


def to_zone(text: str) -> tzinfo:
    try:
        if text.startswith(("+", "-")) or text in ("Z", "UTC"):
            return cast(tzinfo, datetime.strptime(text.replace("UTC", "Z"), "%z").tzinfo)
        return ZoneInfo(text)
    except (KeyError, OSError, ValueError):
        raise InvalidArgument(f"{text!r} is not a zone such as Europe/Berlin or +01:00") from None
