"""Gives samples their times.

`stamper` checks the times that the user gives, and makes the others from the source's `clock`. A
run (samples at a fixed rate) is timed by counting its samples, so it can stray from the clock:
`pauses` handles a sudden lag, and `drift` a gradual one.
"""
