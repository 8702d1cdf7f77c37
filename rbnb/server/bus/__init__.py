"""The bus: the plugins' workers that are connected, and the work items that wait for them.

A context is the name that a plugin serves. `registry` knows all workers, and has a `scheduler` for
each context. The RPCs are in `handlers.serve` for workers and `handlers.plugin_calls` for callers.
"""
