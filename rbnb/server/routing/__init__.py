"""Calls that other servers answer, in whole or in part. Nothing of their data is stored here."""
