"""The rings of a server, in memory and on disk. The rest of rbnb imports only the names here.

Start with `Store` in `interface`. Writers submit a `Change`, and readers take a `Snapshot`.

| Modules | Job |
| --- | --- |
| `interface`, `changes`, `snapshot` | What callers see |
| `local` | The store of one data folder: its writer thread and its commits |
| `ring` | One ring as a value: adding frames, checking their types, hiding and trimming |
| `late` | Comparing late frames with what is stored, before they are added |
| `layers` | A channel in order of time, however it arrived |
| `compaction` | Compressing blocks and merging layers, in the background |
| `encoding`, `key_values` | The bytes of samples and records, and where small records go |
| `archive` | The LMDB file, and the room on its disk |
| `summary` | The summaries of sealed blocks, from which overviews are made |
| `query` | Requests and overviews |
| `writer_state` | Which session writes a ring, and how far it has got |
| `budget`, `forecast` | The limit on memory, and how long rings and disk will last |
| `checking`, `maintenance`, `damage` | Checks, backups and repairs |

The store knows nothing of gRPC or of clusters.
"""

from rbnb.store.archive.disk_space import Purpose
from rbnb.store.archive.environment import ID_FILE, new_server_id
from rbnb.store.budget import MAX_SOURCES
from rbnb.store.changes.append import Append, AppendReport, Copying, taken_over
from rbnb.store.changes.change import Change, ChangeContext, Expire
from rbnb.store.changes.corrections import (
    MAX_FORMER_NAMES,
    Describe,
    DropChannel,
    Hide,
    RenameChannel,
    RenameRing,
    Unhide,
)
from rbnb.store.changes.rings import (
    Clear,
    Delete,
    MoveTimesBack,
    Open,
    Resize,
    Restore,
    SaveRecords,
)
from rbnb.store.checking import CheckReport, check_archive
from rbnb.store.damage import DamagedFrames
from rbnb.store.forecast import Forecast, forecast_ring, seconds_until_full
from rbnb.store.interface import CommitListener, Store, StoreStatus
from rbnb.store.late.policy import LateMode, LatePolicy
from rbnb.store.local import LocalStore
from rbnb.store.maintenance.backup import back_up, compact_archive
from rbnb.store.maintenance.repair import erase_unopened, rebuild_summaries
from rbnb.store.query.overview import Coverage, OverviewQuery, coverage_of
from rbnb.store.query.request import (
    CHUNK_BYTES,
    INSTANT_BYTES,
    MAX_SHARE,
    RequestQuery,
    Spans,
    check_found,
    is_filled,
    no_channel,
    scale_for_share,
    select_channels,
    spans_of,
    whole_until,
)
from rbnb.store.query.span_reader import Piece
from rbnb.store.ring.arrival_clock import MAX_UNCONFIRMED
from rbnb.store.ring.catalog import Catalog
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.checkpoint import checkpoint_of
from rbnb.store.ring.hidden import MAX_REASON_BYTES, MAX_SPANS, HiddenRange, StoredSpan
from rbnb.store.ring.metadata import NEVER, Period
from rbnb.store.ring.ring import Correction, Ring, new_ring_id
from rbnb.store.ring.table import RingTable
from rbnb.store.ring.view import RingView
from rbnb.store.snapshot import Snapshot
from rbnb.store.summary.summary import MAX_SUMMARIZED_NUMBERS
from rbnb.store.writer_state import Advance, Claim, WriterState
