"""Bridges: run programs that read stdin and write stdout as sources, sinks and filters.

A program with its wiring is a module. It is either a plain program, whose bytes are samples, lines
or blobs, or a Taskbus module, whose bytes are packets. Every wire between modules is a channel,
which the bridge reads and writes through the public client alone.

Each subpackage imports only those that are listed before it:

- `taskbus` reads Taskbus's own formats: packets, descriptors and module lists.
- `graph` describes and checks what is to be run.
- `timing` gives a program's output the times of the input that caused it.
- `output` stores a program's stdout and stderr in rings.
- `input` feeds frames from rings to a program's stdin.
- `runtime` starts, restarts and stops the programs of a graph.

`report` prints each module's messages. `playback` saves the bytes that pass through a program's
pipes, and runs the program on them again.
"""
