"""The systems that are compared. Each has a `serve`, a `Writer` and a `Reader`."""
