"""Sound cards, through PortAudio: recording into a ring, and playing from one."""
