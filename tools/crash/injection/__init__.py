"""Fault injection: patches that a child process applies to rbnb before it starts to work.

`crash_points` makes a server kill itself, `clocks` mocks a source's clocks, and `planted_bugs` adds
bugs for the checks to catch. `patches` has the decorator that wraps a method. The patches name
internal methods of rbnb, and must be updated when those are renamed.
"""
