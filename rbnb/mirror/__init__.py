"""Mirrors, which copy rings from one server, the origin, to another, the destination.

A mirror makes one Subscribe call at the origin, and one Write call at the destination for each
source. `mirror.Mirror` runs one `round.Round` after another. A round writes each ring through
`copy`, and leaves refused sources to `holds`. `embedded` runs a mirror inside a server. The
servers' own side is in `rbnb.server.mirroring`.
"""
