"""Parsing and storing readings, which `rbnb push` and `rbnb mqtt` share.

A *reading* is a device's named values (its *fields*) at one time. `fields` parses the values,
`time_field` finds the reading's own time, `writer` stores it, `ties` tells equal readings from
repeats, and `tally` reports problems.
"""
