"""Reads TOML files within a limit on nesting, and parses the paths and names in them."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rbnb.model.errors import InvalidArgument
from rbnb.model.nesting import MAX_DEPTH, is_too_deep

# Matches a key with too many dotted parts. Such a key is refused before parsing, because the
# parser's memory grows with the square of the number of parts.
_DEEP_KEY = re.compile(
    rf"""^[ \t\[]*+(?:(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""",
    re.MULTILINE,
)


def read_text(path: Path, what: str) -> str:
    """Read a UTF-8 file. `what` names its purpose in the error, as in "config file"."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8, as TOML must be: save it so") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML, and refuse text that is nested deeply enough to exhaust the stack or memory."""
    too_deep = InvalidArgument(f"it is nested over {MAX_DEPTH} levels deep")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        values = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:  # also for a number of thousands of digits
        raise InvalidArgument(str(error)) from None
    if is_too_deep(values):
        raise too_deep
    return values


def near_keys(key: str, keys: Collection[str], what: str = "the keys here") -> str:
    """Return advice for a misspelt key: the similar ones of `keys`, or else all of them."""
    begun = [each for each in keys if each.startswith(key.lower())]
    if near := difflib.get_close_matches(key.lower(), keys) or begun:
        return f"did you mean {' or '.join(map(repr, near))}?"
    return f"{what} are {', '.join(keys)}"


def to_path(text: str, folder: Path) -> Path:
    """Return a path from a settings file, with `~` expanded, relative to `folder`."""
    if not text.isprintable():
        raise InvalidArgument(
            f"{text!r} has a control character: put a path with backslashes in 'single quotes'"
        )
    if not text:
        raise InvalidArgument("the path is empty")
    return folder / os.path.expanduser(text)  # noqa: PTH111 (`Path` raises for no such user)


def plain_name(name: str, what: str) -> str:
    """Check a name that must be safe in file names and bare TOML keys, and return it."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InvalidArgument(f"{what} has up to 64 letters, digits, - and _, not {name!r}")
    return name
