"""Jobs: work that is done on a schedule, on an event, or on request.

On the server, `service` handles the RPCs, `queue` holds the jobs, and `triggers` add jobs by
themselves. `agent` is the separate program that runs them, and `agent_session` is the server's side
of its connection.
"""
