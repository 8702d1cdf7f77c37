"""A channel in order of time, however its frames arrived.

A fragment is some of a channel's samples that are stored together. A layer is fragments that follow
each other in time, with no overlap. The samples that arrived in order are one layer, which is
simply the ring's blocks. Late samples lie in further layers, and reading merges them all.

Samples are ordered by their *key*: their time, and then their frame.

| Module | Job |
| --- | --- |
| `samples` | Samples with their frames; sorting them, and merging layers |
| `fragment` | What a fragment and a layer are |
| `late_index` | Lists the fragments of the late layers, and places new ones |
| `sorted_copy` | The record of a fragment that consolidation has made |
"""
