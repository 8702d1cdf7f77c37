"""Computed channels: those that a plugin makes on request, and that no ring holds.

`plan` finds them in a request and fixes their windows, and `reader` gets each one's samples from
the workers of the bus. `listings` and `overview` use readers to answer those two kinds of call.
"""
