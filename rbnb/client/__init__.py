"""Sources, sinks and streams. Imports no LMDB."""
