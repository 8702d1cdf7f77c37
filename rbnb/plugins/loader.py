"""Loads a handler by its name: a built-in plugin's, or `module:function`."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from traceback import extract_tb
from typing import Any

from rbnb.model.errors import InvalidArgument
from rbnb.plugins import builtin
from rbnb.plugins.options import Options


def default_name(handler: str) -> str:
    """Return the context that a handler serves by default, which is its function's name."""
    return handler.rpartition(":")[2].rpartition(".")[2]


def load_handler(handler: str, settings: Mapping[str, str]) -> Callable[..., Any]:
    """Return the handler with this name. `settings` become the defaults of its options."""
    function = builtin.handler_of(handler) if handler in builtin.NAMES else import_function(handler)
    values = Options(default_name(handler), function).parse(settings)
    if handler in builtin.NAMES and values:
        builtin.transform_of(handler)(**values)  # refuses a default that no read could use
    return partial(function, **values) if values else function


def import_function(handler: str) -> Any:
    """Import `MODULE:FUNCTION` from the working folder, or `FILE.py:FUNCTION`."""
    module, _, function = handler.rpartition(":")
    if not module or not function:
        raise InvalidArgument(
            f"{handler!r} is neither MODULE:FUNCTION nor one of {', '.join(builtin.NAMES)}"
        )
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    sys.path.insert(0, str(folder))
    try:
        return pkgutil.resolve_name(f"{module}:{function}")
    except Exception as error:  # whatever the user's module does
        raise InvalidArgument(f"cannot load {handler}: {_describe_error(error)}") from None


def _describe_error(error: Exception) -> str:
    """Describe an error in an import, with the line of the module that was being loaded."""
    frames = extract_tb(error.__traceback__)
    top_level = [frame for frame in frames if frame.name == "<module>"]
    where = f" at {top_level[-1].filename}, line {top_level[-1].lineno}" if top_level else ""
    return f"{type(error).__name__}{where}: {error}"
