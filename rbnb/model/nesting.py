"""A limit on the depth of JSON and TOML values.

A parser accepts whatever depth its own stack allows. Code that is called from deeper down would
then fail on the same value.
"""

from typing import Any

MAX_DEPTH = 100


def is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_too_deep(each, levels - 1) for each in items)
