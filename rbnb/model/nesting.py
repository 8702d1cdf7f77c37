"""A limit on how deeply JSON and TOML values may be nested.

A parser accepts any depth that fits on its stack. Without a fixed limit, a value could pass the
parser and later overflow the stack in code that handles it from deeper in a chain of calls.
"""

from typing import Any

MAX_DEPTH = 100


def is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(is_too_deep(each, levels - 1) for each in items)
