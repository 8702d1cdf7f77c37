"""How samples and small records become stored bytes. docs/internals/format.md describes them.

| Module | Job |
| --- | --- |
| `sections` | Packs a track's times, and a channel's values |
| `codecs` | Compresses arrays and bytes, without loss |
| `doubled` | Stores a small record twice, with checksums |
"""
