"""One ring as an immutable value, and the views through which it is read."""
