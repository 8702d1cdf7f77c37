"""Settings in TOML. A key that would be ignored is an error, and each error names its key."""

import difflib
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from rbnb.model.errors import InvalidArgument

_KINDS = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    dict: "a table",
    list: "a list in brackets",
}


def read_text(path: Path, what: str) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgument(f"{path} is not UTF-8, as TOML must be: save it so") from None


def near_keys(key: str, keys: Collection[str]) -> str:
    begun = [each for each in keys if each.startswith(key.lower())]
    if near := difflib.get_close_matches(key.lower(), keys) or begun:
        return f"did you mean {' or '.join(map(repr, near))}?"
    return f"the keys here are {', '.join(keys)}"


def to_path(text: str, folder: Path) -> Path:
    if not text.isprintable():
        raise InvalidArgument(
            f"{text!r} has a control character: put a path with backslashes in 'single quotes'"
        )
    if not text:
        raise InvalidArgument("the path is empty")
    return folder / os.path.expanduser(text)  # noqa: PTH111 (`Path` raises for no such user)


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
