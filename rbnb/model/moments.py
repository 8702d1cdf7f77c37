"""A time as it is typed in a command or an address, where a number is text too."""

import re
from decimal import Decimal
from typing import Any

_SECONDS = re.compile(r"[+-]?[0-9]+\.?[0-9]*(?:[eE][+-]?0*[0-9]{1,2})?")


def moment(text: str) -> Any:
    """A number is seconds since the epoch, with every digit kept. Other text is a time as it is."""
    return Decimal(text) if _SECONDS.fullmatch(text) else text
