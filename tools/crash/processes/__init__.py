"""The programs that run as child processes of the harness, and their helpers.

Each program reads commands from stdin, and writes its journal to stdout. `server`, `cluster_server`
and `mirror` run rbnb's own commands. `source`, `sink` and `resizer` are the clients. `retry`
repeats a client's calls, and `spool_deadline` tracks which frames a spool must hold.
"""
