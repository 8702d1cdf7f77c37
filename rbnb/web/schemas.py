"""Describes rbnb's records for /openapi.json, in the form that `fields_of` gives them."""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np
from pydantic import create_model

from rbnb.model.info import SourceInfo


def answers(kind: Any, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` of a route that gives a record, or a list of records."""
    return {status: {"model": _as_json(kind)}}


@cache
def _as_json(kind: Any) -> Any:
    """Return the type that a value of this type has in JSON."""
    if is_dataclass(kind) and isinstance(kind, type):
        kinds: dict[str, Any] = {each.name: each.type for each in fields(kind)}
        if kind is SourceInfo:
            kinds |= {"frames": int, "first_frame": int}
        required: dict[str, Any] = {name: (_as_json(each), ...) for name, each in kinds.items()}
        return create_model(kind.__name__.removesuffix("Info"), **required)
    if get_origin(kind) in (list, tuple):
        return list[_as_json(get_args(kind)[0])]  # type: ignore[misc]
    if get_origin(kind) is UnionType:
        first, second = get_args(kind)
        return _as_json(first) | _as_json(second)
    return str if kind is np.datetime64 else kind
