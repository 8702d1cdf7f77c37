"""Fault injection: patches that a child process applies to rbnb before it starts to work.

They name internal methods of rbnb, and so must follow when those are renamed.
"""
