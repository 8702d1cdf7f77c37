"""`rbnb agent`: offers the tasks in its file to a server, and runs the jobs that it is given.

`agent` keeps the connection, and `attempt` runs one job as a child process. `export` and `function`
are the programs of the two built-in kinds of task.
"""
