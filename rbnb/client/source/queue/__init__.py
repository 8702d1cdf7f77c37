"""The queue of a source."""
