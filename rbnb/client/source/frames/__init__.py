"""Checks each flushed frame, and copies it into the form in which it is queued.

Start at `builder`, which uses the other modules:

| Module | Job |
| --- | --- |
| `arguments` | Brings every form of `flush` to one form |
| `channels` | Knows each channel's type and metadata |
| `encoders` | Checks one channel's values, and converts them to bytes |
| `groups` | Caches what is known of channels that are flushed together |
| `channel_times` | Knows the newest time and the run of each channel |
| `rows` | Generates the fast path for a dict with the same keys as the last one |
| `queued_frame` | Defines the queued form of a frame, and checks its size |

`assembly` later turns a batch of queued frames into one `Block`.
"""
