"""Keeping a source's unacknowledged frames on its local disk."""
