"""From rings to a program's stdin."""
