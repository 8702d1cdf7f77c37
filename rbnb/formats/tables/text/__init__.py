"""Splitting text files into rows and cells: CSV and its relatives, and JSON Lines."""
