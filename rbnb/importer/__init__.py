"""Files into rings: all of a file is checked, against the ring too, before any of it is stored."""
