"""From a program's stdout and stderr to rings."""
