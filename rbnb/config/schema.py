"""Declares the tables of a TOML file as classes, and loads them with errors in plain words.

A table is a subclass of `TomlTable`, a msgspec struct. Each field is one key, with its type
and its default. A field with no default is required:

    class Limits(TomlTable):
        strict: bool = False
        memory: Annotated[int, Parsed(str, parse_size)] = 1 << 20
        peers: dict[str, Peer] = {}  # the tables [peers.NAME]

msgspec checks one value at a time here, and not a whole file, because its own errors leave out the
names of tables such as [peers.NAME]. An unknown key is always an error. An error for a wrong type
does not quote the value, since that may be a secret. `in_range` does quote its number.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, get_args, get_origin

import msgspec

from rbnb.config.toml import near_keys, plain_name, to_path
from rbnb.model.errors import InvalidArgument

# Given an unknown key and the keys of its table, returns advice for the user.
KeyHint: TypeAlias = Callable[[str, Collection[str]], str]

_TYPE_NAMES = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    dict: "a table",
    list: "a list in brackets",
}


class TomlTable(msgspec.Struct, dict=True):
    """The base class of a TOML table. Attributes that `finish` adds are not keys."""

    name_in_errors: ClassVar[str] = ""  # what an error calls an invalid NAME in [tables.NAME]

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return cls.__struct_encode_fields__

    def finish(self, name: str, given: Collection[str]) -> None:
        """Check the rules that span several keys, and fill in what follows from them.

        `name` is the last part of the table's heading, and `given` has the keys that were set.
        """


class Parsed:
    """Annotates a field whose TOML value is checked to be a `toml_type`, and then parsed.

    The field gets the result of `parse(value, *more)`, with one further argument for each name in
    `needs`. Such a name is that of an earlier field of the same table, or "folder" for the folder
    that holds the file.
    """

    def __init__(self, toml_type: Any, parse: Callable[..., Any], *needs: str) -> None:
        self.toml_type, self.parse, self.needs = toml_type, parse, needs


FilePath: TypeAlias = Annotated[Path | None, Parsed(str, to_path, "folder")]


class BadSetting(InvalidArgument):
    """An error whose message is appended directly to the table's name, as ".key is missing" is."""


@contextmanager
def prefix_errors(place: str) -> Iterator[None]:
    """Put the name of a file, table or key before the message of an error raised inside."""
    try:
        yield
    except InvalidArgument as error:
        separator = "" if isinstance(error, BadSetting) or not place else ": "
        raise InvalidArgument(f"{place}{separator}{error}") from None


@contextmanager
def prefix_errors_with_key(key: str) -> Iterator[None]:
    """Put ".key: " before an error's message. An outer `prefix_errors` adds the table's name."""
    try:
        yield
    except InvalidArgument as error:
        raise BadSetting(f".{key}: {error}") from None


S = TypeVar("S", bound=TomlTable)


def load(
    table_class: type[S], values: Mapping[str, Any], folder: Path, hint: KeyHint, place: str = ""
) -> S:
    """Check and convert a table's values, and return them as an instance of `table_class`.

    `place` is the table's dotted name, for errors, and paths are relative to `folder`. The values
    may also come from a Python dict instead of a file. Then None means unset, and a path counts as
    text.
    """
    prefix, keys = f"{place}." * bool(place), table_class.keys()
    for key in values:
        if key not in keys:
            raise InvalidArgument(f"unknown key {prefix + key!r}; {hint(key, keys)}")
    declared = msgspec.structs.fields(table_class)
    fields = {each.name: each.default for each in declared if each.default is not msgspec.NODEFAULT}

    def convert(value: Any, kind: Any, place: str) -> Any:
        if get_origin(kind) is Annotated:
            (parsed,) = kind.__metadata__
            value = convert(value, parsed.toml_type, place)
            with prefix_errors(place):
                return parsed.parse(value, *map({**fields, "folder": folder}.get, parsed.needs))
        if _is_table(kind):
            return load(kind, convert(value, dict, place), folder, hint, place)
        if get_origin(kind) is dict:
            entries, kind = convert(value, dict, place), get_args(kind)[1]
            for name in entries if _is_table(kind) else ():
                if not isinstance(entries[name], dict):
                    raise InvalidArgument(f"{place}.{name} must be a table, under [{place}.NAME]")
                plain_name(name, kind.name_in_errors or f"the name of a table in {place}")
            return {name: convert(each, kind, f"{place}.{name}") for name, each in entries.items()}
        try:
            return msgspec.convert(
                os.fspath(value) if isinstance(value, os.PathLike) else value, kind
            )
        except msgspec.ValidationError:
            expected = _TYPE_NAMES[(get_args(kind) or [kind])[0]]  # `int` of `int | None`
            raise InvalidArgument(f"{place} must be {expected}") from None

    for field in declared:
        if (value := values.get(field.encode_name)) is not None:
            fields[field.name] = convert(value, field.type, prefix + field.encode_name)
        elif field.required:
            raise InvalidArgument(f"{prefix}{field.encode_name} is missing")
    with prefix_errors(place):
        table = table_class(**fields)
        table.finish(place.rpartition(".")[2], {key for key in values if values[key] is not None})
    return table


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, TomlTable)


def misplaced_key_hint(tables: Mapping[str, Collection[str]]) -> KeyHint:
    """Return a hint that says where a key belongs, if one of these tables has it.

    In TOML, every key below a heading belongs to that table, which is easy to miss. `tables` maps
    headings to their keys, with "" for the top of the file.
    """

    def hint(key: str, keys: Collection[str]) -> str:
        for table, known in tables.items():
            if key in known:
                return f"it belongs under [{table}]" if table else "move it above the first [table]"
        return near_keys(key, keys)

    return hint


def in_range(least: int, most: int) -> Parsed:
    """Return the annotation for a field that is a whole number from `least` to `most`."""

    def parse(number: int) -> int:
        if not least <= number <= most:
            raise InvalidArgument(f"{number} is not from {least} to {most:,}")
        return number

    return Parsed(int, parse)


def to_texts(value: Any) -> tuple[str, ...]:
    """Parse a value that may be one text or a list of them."""
    texts = value if isinstance(value, list) else [value]
    if not (texts and all(isinstance(each, str) for each in texts)):
        raise InvalidArgument("it must be text in quotes, or a list of such")
    return tuple(texts)
