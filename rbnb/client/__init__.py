"""The Python client: writes frames to a server, reads them back, and manages its jobs.

| Module | Job |
| --- | --- |
| `source` | `Source` and the write path |
| `sink` | `Sink`, which uses the next five |
| `opening_messages` | Builds the first message of a stream or a listing |
| `request_answer` | Decodes the answer to a request for a window |
| `stream` | `Stream`, `Rolling` and the live read path |
| `replay` | Plays a window of the past at its original rate |
| `calls` | Sends messages to workers on the bus |
| `channel_map` | `ChannelMap`, which holds the samples that are written or read |
| `jobs` | `Jobs`, the client of the job queue |
| `admin`, `admin_requests` | `Admin`, and the checks of its arguments |
| `true_clock` | The time that a source would stamp, for `rbnb import` |
| `connection` | The gRPC connection through which all the others reach the server |
| `exit_hooks` | Closes sources and plugins when the process ends |
| `thread_waits` | Waits that Ctrl-C can interrupt safely |

The client does not import LMDB.
"""

import logging

log = logging.getLogger("rbnb.client")
