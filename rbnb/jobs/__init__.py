"""Work on a schedule or on events: the server's queue and triggers, and the agents that run it."""
