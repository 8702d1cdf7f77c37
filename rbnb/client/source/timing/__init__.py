"""Giving samples their times."""
