"""The servers' side of a mirror. The mirror itself is in `rbnb.mirror`.

`bandwidth` applies at the origin. At the server that holds the copies, `destination` has the rules
for opening one, and `appends` those for writing it.
"""
