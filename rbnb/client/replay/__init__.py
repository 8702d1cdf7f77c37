"""Playing a window of the past at its original pace."""
