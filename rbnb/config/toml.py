"""Settings in TOML. A key that would be ignored is an error, and each error names its key."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from rbnb.model.errors import InvalidArgument
from rbnb.model.nesting import MAX_DEPTH, is_too_deep

_KINDS = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    dict: "a table",
    list: "a list in brackets",
}
# The parser's memory grows with the square of the parts of a key, so this is looked for first.
_DEEP_KEY = re.compile(
    rf"""^[ \t\[]*+(?:(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""",
    re.MULTILINE,
)


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8, as TOML must be: save it so") from None


def parse_toml(text: str) -> dict[str, Any]:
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
    begun = [each for each in keys if each.startswith(key.lower())]
    if near := difflib.get_close_matches(key.lower(), keys) or begun:
        return f"did you mean {' or '.join(map(repr, near))}?"
    return f"{what} are {', '.join(keys)}"


def misplaced_keys(homes: Mapping[str, Collection[str]], key: str, keys: Collection[str]) -> str:
    """In TOML a key below a table's heading belongs to it, which is easily missed.

    `homes` has the keys of some tables, and under "" those of the top.
    """
    for table, known in homes.items():
        if key in known:
            return f"it belongs under [{table}]" if table else "move it above the first [table]"
    return near_keys(key, keys)


def to_path(text: str, folder: Path) -> Path:
    if not text.isprintable():
        raise InvalidArgument(
            f"{text!r} has a control character: put a path with backslashes in 'single quotes'"
        )
    if not text:
        raise InvalidArgument("the path is empty")
    return folder / os.path.expanduser(text)  # noqa: PTH111 (`Path` raises for no such user)


def plain_name(name: str, what: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InvalidArgument(f"{what} has up to 64 letters, digits, - and _, not {name!r}")
    return name


def whole(least: int, most: int) -> Callable[[int], int]:
    def parse(number: int) -> int:
        if not least <= number <= most:
            raise InvalidArgument(f"{number} is not from {least} to {most:,}")
        return number

    return parse


class Table:
    def __init__(
        self,
        values: Mapping[str, Any],
        name: str,
        keys: Collection[str],
        hint: Callable[[str, Collection[str]], str] = near_keys,
    ) -> None:
        self._values = values
        self._prefix = f"{name}." if name else ""
        for key in values:
            if key not in keys:
                raise InvalidArgument(f"unknown key {self._prefix + key!r}; {hint(key, keys)}")

    def get(self, key: str, kind: type, parse: Callable[[Any], Any] = lambda value: value) -> Any:
        """None if it is not given."""
        value = self._values.get(key)
        if value is None:
            return None
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if kind is not object and type(value) is not kind:
            raise InvalidArgument(f"{self._prefix}{key} must be {_KINDS[kind]}")
        try:
            return parse(value)
        except InvalidArgument as error:
            raise InvalidArgument(f"{self._prefix}{key}: {error}") from None

    def require(self, key: str, kind: type, parse: Callable[[Any], Any]) -> Any:
        if (value := self.get(key, kind, parse)) is None:
            raise InvalidArgument(f"{self._prefix}{key} is missing")
        return value

    def given(self, **readers: tuple[Any, ...]) -> dict[str, Any]:
        """Those of these keys that it has, each read by `get` with these arguments."""
        values = {key: self.get(key, *reader) for key, reader in readers.items()}
        return {key: value for key, value in values.items() if value is not None}


NewTable: TypeAlias = Callable[[Mapping[str, Any], str, Collection[str]], Table]


def named_tables(
    top: Table, kind: str, keys: Collection[str], new: NewTable = Table
) -> Iterator[tuple[str, Table]]:
    for name, value in (top.get(kind, dict) or {}).items():
        if not isinstance(value, dict):
            raise InvalidArgument(f"{kind}.{name} must be a table, under [{kind}.NAME]")
        plain_name(name, f"the name of a table in {kind}")
        yield name, new(value, f"{kind}.{name}", keys)
