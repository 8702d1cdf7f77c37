"""Channels that plugins compute on request."""
