"""Converts a device's text and JSON to named values, and any name to a legal channel name."""

import hashlib
import json
import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self, TypeAlias

import numpy as np

from rbnb.model.channel import MAX_DIMENSIONS
from rbnb.model.names import MAX_NAME_BYTES

# A Decimal is a number whose digits a float might lose: an exact time, or a large count.
Value: TypeAlias = float | Decimal | bool | str | bytes | np.ndarray
Fields: TypeAlias = dict[str, Value]

MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "null", "none"])
# Words that devices send in place of a number. One of these does not make its channel a text
# channel.
ERROR_WORDS = MISSING | {"err", "error", "fail", "failed", "ovf"}
ERROR_WORDS |= {"unavailable", "undefined", "unknown"}

_BOOLS = {"true": True, "false": False}
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_ILLEGAL = re.compile("[*?\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_DIGITS_OF_A_FLOAT = 15


class Unreadable(Exception):
    """A line or a field is not what it should be. The message says why."""


class Quantity(float):
    """A number that came with its unit."""

    unit: str

    def __new__(cls, number: float | Decimal, unit: str) -> Self:
        self = super().__new__(cls, number)
        self.unit = unit
        return self


def to_text(data: bytes, encoding: str = "utf-8") -> str | None:
    """Decode bytes, or return None if they are not valid text or contain control characters."""
    try:
        text = data.decode(encoding)
    except UnicodeError:
        return None
    return text if text.isprintable() or not _CONTROL.search(text) else None


def to_value(text: str) -> float | Decimal | bool | str:
    """Parse text as a number or a bool. Any other text is returned without the space around it."""
    try:
        if "_" not in text:  # Python would read 1_0 as ten
            return _number(text)
    except ValueError:
        pass
    return _BOOLS.get((text := text.strip()).lower(), text)


def json_fields(text: str, prefix: str = "") -> Fields | None:
    """Flatten JSON into named values, or return None if the text is not JSON.

    A plain value is named `prefix`, and an object's fields are named `prefix/key`.
    """
    fields: Fields = {}
    try:
        _flatten(_DECODER.decode(text), prefix, fields)
    except (ValueError, RecursionError):
        return None
    return fields


@lru_cache(maxsize=1 << 14)
def legal_name(text: str) -> str:
    """Escape and shorten any text to a legal channel name. A legal name is not changed."""
    name = _ILLEGAL.sub(lambda found: f"%{ord(found[0]):02X}", unicodedata.normalize("NFC", text))
    name = "/".join({"": "_", "...": "%2E.."}.get(level, level) for level in name.split("/"))
    if len(data := name.encode()) <= MAX_NAME_BYTES:
        return name
    mark = f"~{hashlib.sha256(data).hexdigest()[:8]}"
    return data[: MAX_NAME_BYTES - len(mark)].decode(errors="ignore") + mark


def format_value(value: Value) -> str:
    """Write a value as text, for a message or a text channel."""
    if isinstance(value, str | Decimal):
        return str(value)
    if isinstance(value, Quantity):
        return f"{format_value(float(value))} {value.unit}"
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, bytes):
        return repr(value)
    return repr(value).removesuffix(".0").lower()


def _number(text: str) -> float | Decimal:
    """Parse a number as a float, or as a Decimal if it may be an epoch time or a long count."""
    number = float(text)
    exact = len(text) <= _DIGITS_OF_A_FLOAT or not 1e8 <= abs(number) < 2**64
    return number if exact else Decimal(text)


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number)


def _flatten(value: Any, name: str, fields: Fields) -> None:
    """Add a JSON value to `fields`, with a field for each leaf of nested objects and lists."""
    if type(value) is list:
        if (array := _array(value)) is not None:
            value = array
        elif not value or any(isinstance(each, dict | list) for each in value):
            value = dict(enumerate(value))
        else:
            value = json.dumps(value, ensure_ascii=False, default=float)
    if type(value) is dict:
        for key, each in value.items():
            _flatten(each, f"{name}/{key}" if name else str(key) or "_", fields)
    elif value is not None:
        name = legal_name(name)
        while name in fields:  # as in {"a/b": 1, "a": {"b": 2}}
            name = legal_name(f"{name}_")
        fields[name] = value


def _array(items: list[Any]) -> np.ndarray | None:
    """Convert a JSON list to an array, or return None unless it is all numbers or all bools."""
    array = np.array(items, object)
    if not array.size or array.ndim > MAX_DIMENSIONS:
        return None
    kinds = set(map(type, array.flat))
    if kinds == {bool}:
        return array.astype(bool)
    if kinds <= {float, Decimal, type(None)}:
        return array.astype(float)  # a null becomes NaN
    return None
