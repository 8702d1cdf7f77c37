"""A plugin's options: the parameters of its handler after the first, which are set from text."""

import difflib
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rbnb.model.errors import InvalidArgument
from rbnb.wire import rbnb_pb2 as pb

_ANNOTATION = re.compile(r"(?:Optional\[)?(bool|int|float|str)(?:\]| \| None)?")
# The type of an option with no annotation. An int default allows any number, since `factor=2`
# seldom means that 0.5 is wrong.
_TYPE_OF_DEFAULT = {bool: "bool", int: "number", float: "float", str: "str", type(None): "any"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_REQUIRED = inspect.Parameter.empty


def _float(text: str) -> float:
    if math.isnan(number := float(text)):
        raise ValueError(text)
    return number


def _number(text: str) -> float:
    return int(text) if text.lstrip("+-").isdecimal() else _float(text)


def _any(text: str) -> object:
    try:
        return _number(text)
    except ValueError:
        return text


# For each type of option: the function that parses it, and its description in errors.
_TYPES: dict[str, tuple[Callable[[str], object], str]] = {
    "bool": (lambda text: _BOOLEANS[text.lower()], "true or false"),
    "int": (int, "a whole number"),
    "float": (_float, "a number"),
    "number": (_number, "a number"),
    "str": (str, "text"),
    "any": (_any, "a number or text"),
}


class _Option(NamedTuple):
    type: str
    default: Any


class Options:
    """The options of one handler, with the types and defaults that its signature gives.

    A parameter is not an option if its name starts with `_`, or if its default is anything but a
    bool, a number, a string or None.
    """

    def __init__(self, plugin: str, handler: Callable[..., Any]) -> None:
        self._plugin = plugin
        self._options: dict[str, _Option] = {}
        for each in parameters_of(handler)[1:]:
            named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if named and not each.name.startswith("_") and (kind := _type_of(each)):
                self._options[each.name] = _Option(kind, each.default)

    def parse(self, given: Mapping[str, str]) -> dict[str, Any]:
        """Convert options from text to their types. Refuses unknown names and bad values."""
        values = {}
        for name, text in given.items():
            if name not in self._options:
                raise InvalidArgument(f"{self._plugin!r} has no option {name!r}{self._hint(name)}")
            convert, meaning = _TYPES[self._options[name].type]
            try:
                values[name] = convert(text)
            except (KeyError, ValueError):
                raise InvalidArgument(
                    f"option {name!r} of {self._plugin!r} is {meaning}, not {text!r}"
                ) from None
        return values

    def check_complete(self, values: Mapping[str, Any]) -> None:
        """Refuse values that lack an option which has no default."""
        for name, option in self._options.items():
            if option.default is _REQUIRED and name not in values:
                raise InvalidArgument(
                    f"{self._plugin!r} needs the option {name!r},"
                    f" as in '{self._plugin}/{name}=VALUE/SOURCE/NAME'"
                )

    def encoded(self) -> list[pb.Option]:
        return [
            pb.Option(name=name, type=kind, default_json=_json(default))
            for name, (kind, default) in self._options.items()
        ]

    def _hint(self, name: str) -> str:
        if near := difflib.get_close_matches(name, self._options, 1):
            return f"; did you mean {near[0]!r}?"
        return f"; it has {', '.join(self._options)}" if self._options else ", nor any other"


def parameters_of(handler: object) -> list[inspect.Parameter]:
    """Return a handler's parameters, or raise `InvalidArgument` if it cannot be a handler."""
    if not callable(handler):
        raise InvalidArgument(f"a handler must be a function, not {handler!r}")
    if inspect.iscoroutinefunction(handler) or inspect.isasyncgenfunction(handler):
        raise InvalidArgument("a handler runs in a thread, so it cannot be `async`")
    try:
        signature = inspect.signature(handler)
    except ValueError:  # it is written in C
        return []
    try:
        signature.bind_partial(None)
    except TypeError:
        raise InvalidArgument(
            "a handler needs a first parameter, for its request or call"
        ) from None
    return list(signature.parameters.values())


def _type_of(parameter: inspect.Parameter) -> str | None:
    """Return an option's type, from its annotation or else its default. None means no option."""
    annotation, default = parameter.annotation, parameter.default
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    kinds = (name for kind, name in _TYPE_OF_DEFAULT.items() if isinstance(default, kind))
    if (kind := "any" if default is _REQUIRED else next(kinds, None)) is None:
        return None
    return found[1] if (found := _ANNOTATION.fullmatch(text)) else kind


def _json(default: object) -> str | None:
    if default is _REQUIRED:
        return None
    endless = isinstance(default, float) and not math.isfinite(default)
    return json.dumps(str(default) if endless else default)
