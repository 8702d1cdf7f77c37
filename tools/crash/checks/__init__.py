"""The checks that are made on the journals after a run.

Each check yields a message for every fault that it finds. The text before the message's first colon
names the kind of fault. `checker` runs the checks that all scenarios share. `history` checks the
frames and their order, `retention` what the rings dropped, and `timestamps` the times that sources
gave. `sorted_list` checks the corrected ring, and does so during the run.
"""
