"""The server's queue of jobs: their states, their storage, and which agent gets which."""
