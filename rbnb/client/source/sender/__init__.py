"""Queueing frames, sending them, and resending them until the server acknowledges them."""
