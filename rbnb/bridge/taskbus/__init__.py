"""Reads and writes Taskbus's own formats. Nothing here imports the rest of the bridge.

Taskbus is a framework whose modules are programs that exchange packets on stdin and stdout.

- `packets` packs and parses those packets.
- `descriptors` reads the JSON that lists a module's functions, and builds its command line.
- `module_files` finds the files beside a module, and reads the settings of script wrappers.
- `library` finds the module that has a given function.
- `helper` has the public class for writing a module in Python.
"""
