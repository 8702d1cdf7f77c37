"""Gives a program's output the times of the input that caused it.

A program's pipes carry no times. So the `input_log` records the time of each item that a process is
fed, and a `timestamper` decides which of those items each output answers. The `line_matcher` helps
it with programs that drop lines, such as `grep`.
"""
