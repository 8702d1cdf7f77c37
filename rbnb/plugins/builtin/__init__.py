"""The plugins that come with rbnb: `spectrum`, `resample` and `filter`.

Each is a subclass of `transform.Transform`. It works on its input a little at a time, but gives the
same result as one call of a scipy function on each whole stretch. A stretch is a series of evenly
spaced samples with no gap: `stretches` finds them, with the help of `sample_rate`. `output_clock`
times an output whose rate is not the input's.

`on_demand` runs a transform as a plugin's handler. `continuous` runs it on live data, into a ring.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rbnb.model.errors import MissingExtra

NAMES = ("spectrum", "resample", "filter")


def handler_of(name: str) -> Callable[..., Any]:
    """Return the handler that serves the built-in plugin with this name."""
    from rbnb.plugins.builtin.on_demand import handler_for

    return handler_for(transform_of(name))


def transform_of(name: str) -> Any:
    """Return a built-in plugin's `Transform` class. Only now is scipy imported, which is slow."""
    if find_spec("scipy") is None:
        raise MissingExtra("a built-in plugin", "scipy")
    return getattr(import_module(f"{__name__}.{name}"), name.capitalize())
