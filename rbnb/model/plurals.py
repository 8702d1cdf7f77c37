"""Wording of counts in messages."""


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 frame" or "2,000 frames"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
