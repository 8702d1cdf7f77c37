"""Time, names, blocks and window rules. Needs numpy alone, and does no I/O."""
