"""The record of one job, as the server keeps it."""

import json
from dataclasses import dataclass, field
from itertools import chain

from rbnb.config.jobs import PATIENCE
from rbnb.model.names import source_of
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb

ATTEMPTS_WITH_OUTPUT = 3  # the output of this many of a job's last attempts is kept
_HISTORY = 10  # how many of a job's last changes of state are kept
_SHORT_PATIENCE = 2 * SECOND


@dataclass(slots=True, eq=False, kw_only=True)
class Job:
    """A job's order (what was asked for), its state, and the details of its last attempt.

    Times are nanoseconds. The fields are stored in the archive as JSON under these names, so none
    may be renamed.
    """

    id: int = 0
    task: str
    metadata: dict[str, str]
    channels: list[str]
    start: int | None = None
    end: int | None = None
    submitter: str = ""  # the name of the token that added it
    trigger: str = ""  # the name of the trigger that added it
    created: int = 0
    plugins: list[str] = field(default_factory=list)  # known to compute some of its channels

    state: str = "waiting"
    reason: str = ""
    finished: int | None = None
    history: list[tuple[int, str, str]] = field(default_factory=list)  # time, state and reason

    due: int | None = None  # when its window should be complete; None once it no longer waits
    patience: int = 0  # how long after `due` it waits for a channel that is behind
    sparse: str = ""  # a channel or source from which no more samples are expected
    late: str = ""  # a source whose samples arrived after the last attempt began
    # The sources that had not reached the window's end when the job stopped waiting.
    incomplete: list[str] = field(default_factory=list)
    # By source, the id of the ring that had samples for the job. Another id later means that the
    # ring was replaced.
    ring_ids: dict[str, str] = field(default_factory=dict)

    # The last attempt. `key` identifies it, and is empty once it has an outcome.
    attempts: int = 0
    key: str = ""
    agent: str = ""
    agent_id: str = ""
    started: int | None = None
    exit_status: int | None = None
    retries: int = 0  # this and `backoff` are the task's settings on that agent
    backoff: int = 0
    pieces: int = 0  # how many pieces of output are stored
    output_bytes: list[int] = field(default_factory=list)  # of each attempt whose output is kept

    # Counted since the job was added, or last retried by a user.
    failures: int = 0  # attempts that failed
    returns: int = 0  # attempts whose pretest said "not yet"
    losses: int = 0  # attempts whose agent timed out
    not_before: int = 0  # the earliest time for the next attempt

    @classmethod
    def decode(cls, record: bytes) -> "Job":
        return cls(**json.loads(record))

    def encode(self) -> bytes:
        return json.dumps({name: getattr(self, name) for name in self.__slots__}).encode()

    @property
    def order_bytes(self) -> int:
        """The rough size of its texts. It grows while the waiting job collects `ring_ids`."""
        texts = (self.channels, self.metadata, self.metadata.values(), self.ring_ids)
        return sum(map(len, chain(*texts, self.ring_ids.values())))

    @property
    def has_read(self) -> bool:
        """Whether the job has read its window, and will not read it again unless it is retried."""
        return self.state in ("running", "completed")

    @property
    def lacks_samples(self) -> bool:
        """Whether samples arrived in the job's window after the job had read it."""
        return bool(self.late) and self.has_read

    def await_window(self, due: int, now: int) -> None:
        """Make a job that a user adds or retries wait for its window's data.

        If the window is already in the past, the job waits only briefly.
        """
        if self.channels or due > now:
            self.due, self.incomplete = due, []
            self.patience = PATIENCE if due > now else _SHORT_PATIENCE

    def expects(self, channel: str) -> bool:
        """Return whether more samples of this channel are worth waiting for."""
        return self.sparse not in (channel, source_of(channel))

    def set_state(self, state: str, reason: str, now: int) -> None:
        self.state, self.reason = state, reason
        self.history = [*self.history[1 - _HISTORY :], (now, state, reason)]

    def describe(self, wait_reason: str = "") -> pb.JobInfo:
        late = f"samples of {self.late!r} have come too late for it" if self.lacks_samples else ""
        return pb.JobInfo(
            id=self.id,
            order=pb.JobOrder(
                task=self.task,
                metadata=self.metadata,
                channels=self.channels,
                start=self.start,
                end=self.end,
            ),
            state=self.state,
            reason="; ".join(filter(None, [self.reason, wait_reason, late])),
            incomplete=self.incomplete,
            submitter=self.submitter,
            trigger=self.trigger,
            created=self.created,
            started=self.started,
            finished=self.finished,
            attempts=self.attempts,
            agent=self.agent,
            exit_status=self.exit_status,
            history=[
                pb.JobChange(time=time, state=state, reason=reason)
                for time, state, reason in self.history
            ],
        )
