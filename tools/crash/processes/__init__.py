"""The programs that run as child processes of the harness, and their helpers.

Each program reads commands from stdin, and writes its journal to stdout.
"""
