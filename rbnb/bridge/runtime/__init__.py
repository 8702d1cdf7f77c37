"""Runs a graph of modules."""
