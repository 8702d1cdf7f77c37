"""Mirrors, which copy rings from one server, the origin, to another, the destination.

A mirror makes one Subscribe call at the origin, and one Write call at the destination for each
source. `mirror.Mirror` runs one `round.Round` after another. A round writes each ring through
`copy`, and `holds` says when to try a refused source again. `embedded` runs a mirror inside a
server, and `log` names the mirror in its messages. The servers' own side is in
`rbnb.server.mirroring`.
"""
