"""The programs that run as child processes of the harness, and their helpers.

Each program reads commands from stdin, and writes its journal to stdout. `server`, `cluster_server`
and `mirror` run rbnb's own commands. `source`, `sink`, `resizer` and `corrector` are the clients.
`old_archive` writes an archive of format 1. `retry` repeats a client's calls, and `spool_deadline`
tracks which frames a spool must hold.
"""
