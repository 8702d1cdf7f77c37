"""The server's queue of jobs: their states, their storage, and which agent gets which.

`queue` makes every change of state, and `repository` saves it. A job first waits for its data in
`readiness`, then for an agent from `agent_registry`.
"""
