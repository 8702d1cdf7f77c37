"""Programs keep working: no released name, argument, flag, key or field goes or changes."""

from pathlib import Path

from tools.surface import surface

PINNED = set(Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines())


def narrower(line):
    """A command that takes several values takes one, and what is optional may always be given."""
    if not line.startswith("command "):
        return {line}
    return {line, f"{line} required", line.replace("...", "")}


def test_nothing_that_was_released_has_gone_or_changed():
    assert sorted(PINNED.difference(*map(narrower, surface()))) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(set(surface()) - PINNED) == [], "make it private, or add it to surface.txt"
