"""Mirrors, which copy rings from one server, the origin, to another, the destination.

A mirror makes one Subscribe call at the origin, and one Write call at the destination for each
source. `mirror.Mirror` runs one `round.Round` after another. A round asks the `origin` for its
rings, follows their `renames`, and writes each through `copy`. `holds` says when to try a refused
source again. `embedded` runs a mirror inside a server, and `log` names the mirror in its messages.
The servers' own side is in `rbnb.server.mirroring`.
"""
