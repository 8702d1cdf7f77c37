"""Wraps rbnb's functions and methods from outside."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

Hook: TypeAlias = Callable[..., Any]


def around(owner: type | ModuleType, name: str) -> Callable[[Hook], Hook]:
    """Return a decorator that installs a hook in place of `owner.name`.

    The hook is called with the original function, followed by the call's arguments.
    """
    original = getattr(owner, name)

    def install(hook: Hook) -> Hook:
        setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))
        return hook

    return install
