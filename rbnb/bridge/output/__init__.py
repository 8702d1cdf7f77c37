"""Stores a program's stdout and stderr in rings.

`plain` and `packets` cut stdout into frames, for plain programs and for Taskbus modules. Their
classes have the same methods. `stderr_lines` cuts stderr into lines, and `ring_writer` flushes all
the frames.
"""
