"""Tells the page what has become of a channel that is no longer listed."""

from collections.abc import Mapping

from rbnb.model.rights import Caller
from rbnb.store import Ring


def fate_of(channel: str, rings: Mapping[str, Ring], caller: Caller) -> str | None:
    """Return the channel's present name, "" if it was dropped, or None if nothing is known of it.

    Only this server's own rings remember that, and only for their latest corrections.
    """
    source, _, name = channel.partition("/")
    renamed = (each for each in rings.values() if source in each.former_names)
    ring = rings.get(source) or next(renamed, None)
    if not (ring and caller.may_read(source) and caller.may_read(ring.name)):
        return None
    # A name can be used again, so only its last rename or drop counts, and those that follow.
    present = name
    for _, kind, subject, new_name, *_ in ring.corrections:
        if kind in ("rename", "drop") and subject in (name, present):
            present = new_name
    if not present:
        return ""
    found = f"{ring.name}/{present}"
    return found if present in ring.catalog.channels and found != channel else None
