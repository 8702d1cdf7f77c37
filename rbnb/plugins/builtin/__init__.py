"""The plugins that come with rbnb. Each is scipy's function on every stretch that has no gap."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rbnb.model.errors import MissingExtra

NAMES = ("spectrum", "resample", "filter")


def handler_of(name: str) -> Callable[..., Any]:
    from rbnb.plugins.builtin.on_demand import handler_for

    return handler_for(transform_of(name))


def transform_of(name: str) -> Any:
    """scipy takes a second to import, so it is not before this."""
    if find_spec("scipy") is None:
        raise MissingExtra("a built-in plugin", "scipy")
    return getattr(import_module(f"{__name__}.{name}"), name.capitalize())
