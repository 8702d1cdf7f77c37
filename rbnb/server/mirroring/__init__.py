"""The servers' side of a mirror. The mirror itself is in `rbnb.mirror`.

`bandwidth` applies at the origin, and `destination` at the server that holds the copies.
"""
