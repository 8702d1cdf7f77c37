"""Checking the arguments of `flush`, and copying them into the form in which they are queued."""
