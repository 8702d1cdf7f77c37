"""Keeps a source's unacknowledged frames on its local disk, so that they survive its process.

`spooler` decides what to write and what to read back. `database` is the SQLite file.
"""
