"""The channel for each column of a table."""

import re
from collections.abc import Collection

from rbnb.formats.tables.table import Heading
from rbnb.model.names import MAX_NAME_BYTES, channel_name


def name_for(heading: Heading, source: str, taken: Collection[str]) -> tuple[str, list[str]]:
    """A legal name that is not taken, and a note if it is not the column's own."""
    # An export has full names, and comes back under the same ones.
    given = heading.name.removeprefix(f"{source}/")
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", re.sub(r"[*?]", "_", given))
    levels = ["_" if each == "..." else each for each in text.split("/") if each]
    text = "/".join(levels) or "_"
    if len(text.encode()) > MAX_NAME_BYTES:
        text = text.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore").rstrip("/")
    name, number = channel_name(text), 1
    while name in taken:
        name = channel_name(f"{text}_{(number := number + 1)}")
    if number > 1:
        return name, [f"Another column is named {given!r}, so its channel is {name!r}."]
    if text != given:
        return name, [f"No channel can be named {given!r}, so it is {name!r}."]
    return name, []
