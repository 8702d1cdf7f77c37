"""Feeds frames from rings to a program's stdin.

The `ring_readers` fetch frames and slice them. The `encoders` turn the slices into `chunks` of
bytes. Those wait in the `stdin_queue` until the process is ready for them.
"""
