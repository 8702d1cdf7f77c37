"""Several servers that share their rings through NATS JetStream.

Each ring has a log of changes in JetStream, whose only task is to put the entries in order. Whether
an entry takes effect depends only on the entries before it, so every server that applies a log gets
the same ring.

A server keeps a replica of each ring that its clients use, in an ordinary local store.

| Modules | Job |
| --- | --- |
| `jetstream`, `log` | The connection to NATS, and a stream as a log of entries |
| `store`, `capacity` | The `Store` that logs changes, after checking that they will fit |
| `directory` | Which rings exist, and their names |
| `entries`, `fence`, `log_trimmer` | A ring's log: its format, void entries, and shortening it |
| `replica`, `batch` | Applying a ring's log to the local store |
| `appender` | Resolving late frames before they are logged |
| `service`, `leases`, `router` | The parts of a server that must know of the other servers |
| `members`, `tunnel` | Finding the other servers, and calling them |

Only this module can be imported without the extra `cluster`.
"""

from importlib.util import find_spec

from rbnb.model.errors import InvalidArgument, MissingExtra
from rbnb.store import ID_FILE, LocalStore

# All data folders of a cluster have the same id, which starts with this.
ID_PREFIX = "cluster-"


def require_extra() -> None:
    if not find_spec("nats"):
        raise MissingExtra("a cluster", "cluster")


def refuse_cluster_folder(store: LocalStore) -> None:
    """Raise if a server that is in no cluster is started on a cluster's data folder.

    Such a server would serve stale data, and take the frames of clients that fail over to it.
    """
    if store.id.startswith(ID_PREFIX):
        raise InvalidArgument(
            f"{store.folder} is a cluster's: give --cluster, or delete {store.folder / ID_FILE}"
            " to take it out of the cluster for good"
        )
