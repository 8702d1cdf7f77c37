"""Sends a source's queued frames, and resends them until the server acknowledges them.

`protocol` decides what to send and to resend, and `uplink` has the threads that do so. The protocol
asks `send_policy` when to send and how much, and packs the frames into `appends`. Frames that were
queued before the current connection first pass through `recheck`. `descriptions` has the metadata
that holds for the frames being sent.
"""
