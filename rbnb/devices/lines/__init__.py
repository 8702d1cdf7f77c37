"""Lines from stdin or a serial port, for `rbnb push`."""
