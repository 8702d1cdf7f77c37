"""One ring as an immutable value, and the views through which it is read.

A ring holds its frames in blocks. New frames first form small blocks at its end, called the tail.
Once the tail is large enough, it is merged into one sealed block, which never changes again.

| Module | Job |
| --- | --- |
| `ring` | Adds, seals and trims frames |
| `catalog` | A ring's channels, and the checks of a frame's types |
| `metadata`, `dropped` | A channel's metadata by time, and the times of its dropped samples |
| `hidden`, `corrections` | Hidden spans; hiding samples, and renaming and dropping channels |
| `stored_form` | Converts a block between a client's form and the ring's |
| `indexes` | Adds sealed blocks to the summaries and the late layers |
| `stored_block`, `cache` | A block with its frames' arrival times, and the blocks in memory |
| `arrival_clock` | The age of frames, unaffected by steps of the wall clock |
| `view`, `channel_view` | Read a ring by frame number, and a channel by time |
| `checkpoint` | A ring's state without its frames, for a cluster's logs |
| `table` | All rings of a server, with running totals |
"""
