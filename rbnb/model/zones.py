"""A time zone as it is typed."""

from datetime import datetime, tzinfo
from typing import cast
from zoneinfo import ZoneInfo

from rbnb.model.errors import InvalidArgument


def to_zone(text: str) -> tzinfo:
    try:
        if text.startswith(("+", "-")) or text in ("Z", "UTC"):
            return cast(tzinfo, datetime.strptime(text.replace("UTC", "Z"), "%z").tzinfo)
        return ZoneInfo(text)
    except (KeyError, OSError, ValueError):
        raise InvalidArgument(f"{text!r} is not a zone such as Europe/Berlin or +01:00") from None
