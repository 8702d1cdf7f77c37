"""Gives a program's output the times of the input that caused it."""
