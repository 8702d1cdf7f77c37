"""The write path: what happens to a frame from `Source.flush` until the server acknowledges it.

| A frame is | In | By |
| --- | --- | --- |
| flushed | `source` | `Source`, the public class, which wires the parts below together |
| checked and copied | `frames.builder` | `Builder` |
| stamped with its times | `timing.stamper` | `Stamper`, which reads `timing.clock` |
| queued | `queue.outbox` | `Outbox`, in batches |
| saved if its ack is late | `spool.spooler` | `Spooler`, if the source has a spool |
| sent, and resent | `sender.protocol` | `WriteProtocol` decides, and `sender.uplink` does the I/O |
| handed back if refused | `reports` | `Reports`, which also holds the warnings |

`waiter` blocks the caller while the ring opens, while the queue is full, and during `sync`.
`closer` implements `close`.

Each subpackage imports only those before it in the order `timing`, `frames`, `queue`, `spool`,
`sender`. Only `sender.uplink` and `spool` do I/O. One lock, `Outbox.lock`, guards the state of all
the parts.
"""
