"""Stores the jobs, their output and the triggers' checkpoints, in memory and in the archive.

- A change is made in memory and saved a moment later. Code that reports a change to a client or an
  agent first waits until it is saved.
- All changes from one iteration of the event loop go into one commit, together with their frames of
  `_jobs`. So a trigger's checkpoint and the jobs that it has made are stored together or not at
  all.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rbnb.jobs.queue import keys
from rbnb.jobs.queue.event_frames import LIMITS, SOURCE, JobEvent, block_of
from rbnb.jobs.queue.job import ATTEMPTS_WITH_OUTPUT, Job
from rbnb.jobs.queue.rights import JobRights
from rbnb.model.errors import Error
from rbnb.server.hub import Hub
from rbnb.store import Open, SaveRecords, Snapshot
from rbnb.system.coroutines import cancel_and_wait
from rbnb.wire import rbnb_pb2 as pb

_RETRY_SECONDS = 1.0
_PIECES_AT_ONCE = 256


class JobRepository:
    """Holds every job in `jobs`, and writes changes to the archive from a background task."""

    def __init__(self, hub: Hub, rights: JobRights) -> None:
        self.jobs: dict[int, Job] = {}  # by rising id
        self.damage: list[str] = []  # a message for each job that could not be loaded
        self.refusal: Error | None = None  # why the last commit failed, if it did
        self._hub = hub
        self._rights = rights
        self._last_id = 0
        # The records and frames that wait for the next commit, in order. A value of None deletes.
        # The limits of the job queue bound their size.
        self._records: dict[bytes, Job | bytes | None] = {}
        self._events: list[JobEvent] = []
        # The results of the next commit, and of the last one that has begun: an error, or None.
        self._next = asyncio.Future[Error | None]()
        self._latest: asyncio.Future[Error | None] | None = None
        self._dirty = asyncio.Event()
        self._watchers: dict[int, set[asyncio.Event]] = {}  # by job id

    def __contains__(self, job: Job) -> bool:
        """Return whether a job is still kept. It may have been removed during an await."""
        return job.id in self.jobs

    async def open(self) -> None:
        await self._hub.read(self._load, 1)
        for damage in self.damage:
            self._hub.log.error("%s", damage)
        self._saver = asyncio.create_task(self._save_all())

    async def close(self) -> None:
        await self.saved()
        await cancel_and_wait(self._saver)

    def add(self, job: Job) -> None:
        """Give a new job the next id, and save it."""
        job.id = self._last_id = self._last_id + 1
        self.jobs[job.id] = job
        self.keep(keys.LAST_JOB, job.id)
        self.put_state(job)

    def put(self, job: Job) -> None:
        """Save a job that has changed, and wake the calls that watch it."""
        self._write(keys.job(job.id), job)
        self._notify(job)

    def put_state(self, job: Job) -> None:
        """Save a job whose state has changed, and record the new state in the source `_jobs`."""
        reason = job.reason if self._rights.is_public(job) else ""
        self._events.append(JobEvent(job.id, job.task, job.state, reason))
        self.put(job)

    def drop(self, job: Job) -> None:
        del self.jobs[job.id]
        self._write(keys.job(job.id), None)
        self._write(keys.outputs(job.id), None)
        self._notify(job)

    def begin_output(self, job: Job) -> None:
        """Start the output of a new attempt, and delete that of the oldest attempt still kept."""
        job.pieces, job.output_bytes = 0, [*job.output_bytes[1 - ATTEMPTS_WITH_OUTPUT :], 0]
        if job.attempts > ATTEMPTS_WITH_OUTPUT:
            self._write(keys.outputs(job.id, job.attempts - ATTEMPTS_WITH_OUTPUT), None)

    def add_output(self, job: Job, text: str, cost: int) -> None:
        self._write(keys.output(job.id, job.attempts, job.pieces), text.encode())
        if self._rights.is_public(job):
            self._events.append(JobEvent(job.id, job.task, output=text))
        job.pieces += 1
        job.output_bytes[-1] += cost
        self.put(job)

    async def output(self, job: Job, attempt: int, number: int) -> list[pb.JobOutput]:
        """Return the next batch of a job's saved output, from this attempt and piece number on."""

        def read(snapshot: Snapshot) -> list[pb.JobOutput]:
            records = snapshot.records(keys.outputs(job.id), keys.output(job.id, attempt, number))
            return [_piece(*each) for each in islice(records, _PIECES_AT_ONCE)]

        return await self._hub.read(read, 1)

    def keep(self, key: bytes, value: Any) -> None:
        """Save a value as JSON under `key`. None deletes every key that starts with `key`."""
        self._write(key, None if value is None else json.dumps(value).encode())

    async def kept(self, prefix: bytes) -> dict[bytes, Any]:
        """Return the values that `keep` saved under this prefix. A damaged value is None."""
        records = await self._hub.read(lambda snapshot: dict(snapshot.records(prefix)), 1)
        return {key: payload and json.loads(payload) for key, payload in records.items()}

    async def saved(self) -> Error | None:
        """Wait for one try at saving all changes so far, and return its error if it failed.

        Changes that could not be saved are tried again in the background.
        """
        commit = self._next if self._records else self._latest
        return await asyncio.shield(commit) if commit else None

    async def until_saved(self) -> None:
        """Wait until all changes so far are saved, however many tries that takes."""
        while await self.saved():
            pass

    @contextmanager
    def watching(self, job: Job) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the job changes or is removed."""
        watchers = self._watchers.setdefault(job.id, set())
        watchers.add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[job.id]

    def _notify(self, job: Job) -> None:
        for changed in self._watchers.get(job.id, ()):
            changed.set()

    def _write(self, key: bytes, value: Job | bytes | None) -> None:
        """Queue a record for the next commit, after all others that are queued."""
        self._records.pop(key, None)
        self._records[key] = value
        self._dirty.set()

    def _load(self, snapshot: Snapshot) -> None:
        for key, record in snapshot.records(keys.JOBS):
            self._last_id = keys.job_id(key)
            if record is None:
                self.damage.append(f"job {self._last_id} is damaged in the archive, and is lost")
            else:
                self.jobs[self._last_id] = Job.decode(record)
        for _, record in snapshot.records(keys.LAST_JOB):
            self._last_id = max(self._last_id, int(record or 0))

    async def _save_all(self) -> None:
        """Commit the pending changes for ever, and put them back in order if a commit fails."""
        while True:
            await self._dirty.wait()
            self._dirty.clear()
            records, events, self._records, self._events = self._records, self._events, {}, []
            self._latest, self._next = self._next, asyncio.Future()
            try:
                self.refusal = await self._save(records, events)
            except Exception:  # this task must survive, since every call waits for it
                self._hub.log.exception("saving the jobs failed")
                self.refusal = Error("the server failed to store the change; see its log")
            self._latest.set_result(self.refusal)
            if self.refusal:
                self._hub.log.warning("the jobs cannot be saved, and wait: %s", self.refusal)
                newer, self._records = self._records, records
                for key, value in newer.items():
                    self._write(key, value)
                self._dirty.set()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _save(
        self, records: dict[bytes, Job | bytes | None], events: list[JobEvent]
    ) -> Error | None:
        """Commit the records with their frames of `_jobs`, or without if those are refused."""
        hub, store = self._hub, self._hub.store
        # Encode before the first await, since a job may change again.
        payloads = {
            key: each.encode() if isinstance(each, Job) else each for key, each in records.items()
        }
        if events:
            refusal = None
            # Open it only if it is missing, so that a user's resize stays in force.
            if SOURCE not in store.rings:
                refusal = await hub.refusal_of(store.submit(Open(SOURCE, LIMITS)))
            if ring := store.rings.get(SOURCE):
                block = block_of(events, ring)
                done = store.submit(SaveRecords(ring.name, payloads, block=block))
                if not (refusal := await hub.refusal_of(done)):
                    return None
            # A full archive takes no frames. Jobs must still run then, since an export may be
            # what saves the data.
            hub.log.warning("%s lacks some changes and output of jobs: %s", SOURCE, refusal)
        refusal = await hub.refusal_of(store.submit(SaveRecords(SOURCE, payloads)))
        assert isinstance(refusal, Error | None)
        return refusal


def _piece(key: bytes, payload: bytes | None) -> pb.JobOutput:
    attempt, number = keys.output_place(key)
    text = "[this part of the output is damaged]\n" if payload is None else payload.decode()
    return pb.JobOutput(attempt=attempt, number=number, text=text)
