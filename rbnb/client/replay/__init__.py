"""Plays a window of the past at its original rate, for `Sink.replay` and `rbnb replay`.

`resumable_request` reads the window in chunks, and `replay` releases their samples as they fall
due. For `rbnb replay`, `retimer` can give the samples new times between those two steps, and
`whole_instants` prepares them for a merge.
"""
