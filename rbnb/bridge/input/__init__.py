"""Feeds frames from rings to a program's stdin.

The `ring_readers` fetch frames and slice them. `time_order` keeps late frames from spoiling the
stream, and `sorted_window` reads a past that has been corrected. The `encoders` turn the slices
into `chunks` of bytes. Those wait in the `stdin_queue` until the process is ready for them.
"""
