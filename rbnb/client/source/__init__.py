"""The write path, from `Source.flush` to the server's acknowledgement.

| Step | Modules |
| --- | --- |
| The calls that users make | `source`, with `arguments` of `flush`, `waiting` and `closing` |
| Check a frame, and copy it | `builder`, with `channels`, `groups`, `slots` and `rows` |
| Give it its times | `clock`, `stamping`, `standings`; for runs, `pauses`, `holdups`, `tracking` |
| Queue it | `outbox`, of `frames`; `spooler` keeps them in a `spool`, with `salvage` |
| Send it | `protocol`, with `sessions`, `pacing`, `screening` and `appends` |
| Carry it | `uplink`, whose threads sleep on a `bell` |
| Make a block of a batch | `assembly` |
| Say what went wrong | `reports`; `refused` saves such frames beside a spool |

Only `uplink`, `spool`, `spooler` and `refused` do I/O. One lock, the outbox's, guards all state.
"""
