"""Wrapping the server's methods from outside."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

Hook: TypeAlias = Callable[..., Any]


def around(owner: type | ModuleType, name: str) -> Callable[[Hook], Hook]:
    """Have a function called in place of a method, with that method as its first argument."""
    original = getattr(owner, name)

    def install(hook: Hook) -> Hook:
        setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))
        return hook

    return install
