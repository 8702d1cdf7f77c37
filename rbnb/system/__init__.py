"""Helpers around the operating system: files, clocks, processes, pipes, threads and retries.

None of them knows about rings or the protocol. `child_process` and `pipes` need a POSIX system.
"""
