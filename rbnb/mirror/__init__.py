"""Mirrors: one Subscribe at the origin, and a Write at the destination for each of its sources."""
