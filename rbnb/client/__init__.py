"""The Python client: writes frames to a server, reads them back, and manages its jobs.

| Public class | Where | With |
| --- | --- | --- |
| `Source` | `source`, the write path | `exit_hooks` |
| `Sink` | `sink` | `request_answer`, `opening_messages`, `replay` and `calls` |
| `Stream`, `Rolling` | `stream`, the live read path | |
| `ChannelMap` | `channel_map` | |
| `Jobs` | `jobs` | |

`admin` has the calls behind `rbnb ring` and `rbnb status`. All reach the server through
`connection`. The client does not import LMDB.
"""

import logging

log = logging.getLogger("rbnb.client")
