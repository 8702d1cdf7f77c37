"""`rbnb agent`: offers the tasks in its file to a server, and runs the jobs that it is given.

- `config` declares and reads the agent's file.
- `agent` keeps the connection, and `attempt` runs one job as a child process.
- `guardian` ends those processes if the agent is killed.
- `export` and `function` are the programs of the two built-in kinds of task.
- `file_names` makes the path of an export from its template.
"""
