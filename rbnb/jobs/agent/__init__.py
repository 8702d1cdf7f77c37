"""`rbnb agent`: offers the tasks in its file to a server, and runs the jobs that it is given."""
