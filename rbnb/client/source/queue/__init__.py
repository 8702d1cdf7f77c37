"""Holds a source's frames until the server acknowledges them.

`outbox` is the queue itself. Each of its frames belongs to a write session, see `sessions`.
"""
