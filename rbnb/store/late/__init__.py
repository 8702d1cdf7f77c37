"""Comparing new frames with what a ring holds at their times, before they are stored.

The result says exactly what to store and what to hide. A cluster logs that, and a mirror copies
it, so that every server ends up with the same frames.

| Module | Job |
| --- | --- |
| `policy` | What a writer asks for |
| `resolution` | Runs the comparisons that a writer's policy asks for |
| `repeats` | Finds the samples that are stored already |
| `replacement` | Finds what replacing frames must hide |
| `labels` | Finds what metadata late frames bring to their times |
| `lookup` | Finds the stored samples near some times, without reading the others |
| `comparison` | Tells which samples are alike |
| `search` | Uses an index in place of lookups, where samples arrive jumbled |
| `sample_index` | That index, in memory |
| `index_cache` | Bounds the memory of all indexes |
"""
