"""The LMDB file of a data folder. docs/internals/format.md describes its bytes.

| Modules | Job |
| --- | --- |
| `environment`, `memory_map`, `disk_space`, `folder_id` | The folder, the file, and their room |
| `keys`, `block_record`, `record_parts`, `time_index`, `ring_records`, `doubled` | The format |
| `commit` | Writing |
| `loader`, `block_reader` | Reading, at the start and later |
"""

FORMAT_VERSION = b"1"
