"""Tokens, and the right that each call needs."""
