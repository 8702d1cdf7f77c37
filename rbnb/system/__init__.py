"""Helpers around the operating system. None of them knows about rings or the protocol.

- `atomic_files` writes files that appear whole or not at all.
- `clocks` reads the wall clock and a steady clock, and detects steps.
- `child_process` starts and stops a program with its descendants, and `pipes` reads and writes its
  pipes. Both need POSIX. `processes` has the helpers that also work on Windows.
- `thread_pool` and `coroutines` run work concurrently.
- `backoff` gives growing delays between retries.
- `context_manager` makes an object with a `close` method usable in `with`.
"""
