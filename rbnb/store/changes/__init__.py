"""Every way in which a ring can be changed, each as plain data.

A single server applies a change at once. A cluster first writes it to the ring's log, and each of
its servers then applies it with this same code. To add an operation, add a subclass of `Change`:

- Give it a `kind`, and its arguments as fields. If those are not JSON values, also override
  `to_record` and `from_record`. Kinds and records are stored in logs, so they can never change.
  A log entry has the keys `kind`, `now`, `clock` and `premise` already.
- `apply` must depend only on the change and the ring, so that all servers get the same result.
  It reads no clock, since it has `now`.
- `apply` must raise any refusal before it first writes to the archive. In a cluster, an
  `InvalidArgument`, `NotFound`, `SourceBusy` or `Unreachable` makes every server skip the entry.
  Any other refusal stalls the replica until the change succeeds.
- If it adds data, `apply` must first pass its `demand` to `context.reserve`. Frames and metadata
  that are given as `block` and `channels` are counted. For other data, override `demand` and
  `purpose`.
- If it gives `Ring` a new field, store that in `archive.ring_records` and in `ring.checkpoint`.

| Module | Job |
| --- | --- |
| `change` | The base class, and what it may use |
| `append` | Storing frames and metadata |
| `rings` | Opening, resizing, clearing and deleting rings, and the server's own records |
| `corrections` | Describing, renaming, dropping and hiding |
"""
