"""The server's queue of jobs: their states, their storage, and which agent gets which.

- `job` is the record of one job, and `queue` makes every change of its state.
- `readiness` holds a job until its data has arrived, and two modules notice data that arrives after
  the job has started: `late_samples` if it is in order, and `late_frames` if not.
- `job_lists` keeps the jobs that are ready, and those that have finished.
- `agent_registry` knows the agents, and `rights` says who may see or run a job.
- `repository` saves the jobs under the archive keys from `keys`, and records their changes in the
  source `_jobs`, whose frames `event_frames` builds.
"""
