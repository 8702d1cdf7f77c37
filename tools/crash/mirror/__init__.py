"""`--setup mirror`: sources write to an origin, and `rbnb mirror` copies that to a destination.

All three are killed, and the mirror's two links are cut and stalled. The origin is checked as one
server is. The destination keeps all that it gets, and the harness checks that:

- it has each of the origin's frames once, unchanged and in order;
- it lacks only frames that a small ring dropped, and reports exactly their count;
- a sink there saw just those frames, so none vanished in a kill.
"""
