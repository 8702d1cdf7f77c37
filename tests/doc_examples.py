"""Helpers that take the examples out of the README and docs/."""

import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parent.parent
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page, language):
    blocks = FENCE.findall((ROOT / page).read_text("utf-8"))
    return [code for kind, code in blocks if kind == language]


@cache
def archive_reader():
    """Return the functions of the program on the format page."""
    (code,) = examples("docs/internals/format.md", "python")
    assert "rbnb" not in code
    exec(code, names := {})
    return SimpleNamespace(**names)
