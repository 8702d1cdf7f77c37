"""Named values from devices that speak text, and their way into a ring."""
