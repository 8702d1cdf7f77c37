"""Records from sound cards into a ring, and plays from a ring, through PortAudio.

`cards` finds the device. For recording, `capture` queues its buffers, `gap_detector` times them,
and `recorder` stores them. `player` plays, and `levels` measures and scales samples.
"""
