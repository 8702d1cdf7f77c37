"""The LMDB file of a data folder. docs/internals/format.md describes its bytes.

| Module | Job |
| --- | --- |
| `environment` | Opens and locks the folder, and begins transactions |
| `memory_map` | Chooses the size of LMDB's memory map |
| `disk_space` | Decides whether the disk has room for a change |
| `keys` | Builds the key of each kind of record |
| `block_record`, `record_parts` | Pack a block as bytes, and split those into LMDB values |
| `time_index` | Finds a channel's samples by time |
| `ring_records` | Encodes a ring's limits, channels and frame numbers |
| `commit` | Writes the changes of one transaction |
| `loader` | Loads the rings when a server starts |
| `block_reader` | Reads blocks for queries and subscriptions |
"""

FORMAT_VERSION = b"2"
# Every record of version 1 is also one of version 2, so upgrading changes only the version's key.
READABLE_VERSIONS = (b"1", FORMAT_VERSION)
