"""Runs a graph of modules: starts their programs, restarts them, and ends them in order.

The `runner` owns the whole graph, and has a `node` for each module. A node owns the module's
connections to rings, and runs one `process` after another. A process has a `watchdog`, which
decides when to end it by force. The `command_bus` carries commands between Taskbus modules.
"""
