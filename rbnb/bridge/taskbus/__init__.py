"""Reads and writes Taskbus's own formats: packets, descriptors, wrappers and module lists.

Taskbus is a framework whose modules are programs that exchange packets on stdin and stdout. Nothing
here imports the rest of the bridge. `helper` is the public class for writing such a module.
"""
