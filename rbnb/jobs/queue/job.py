"""One job, as the server keeps it."""

import json
from dataclasses import dataclass, field
from itertools import chain

from rbnb.config.jobs import PATIENCE
from rbnb.model.names import source_of
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb

ATTEMPTS_WITH_OUTPUT = 3
_HISTORY = 10
_SHORT_PATIENCE = 2 * SECOND


@dataclass(slots=True, eq=False, kw_only=True)
class Job:
    """Its fields are its record in the archive, so none may be renamed. Times are nanoseconds."""

    id: int = 0
    task: str
    metadata: dict[str, str]
    channels: list[str]
    start: int | None = None
    end: int | None = None
    submitter: str = ""
    trigger: str = ""
    created: int = 0
    plugins: list[str] = field(default_factory=list)  # known to compute some of its channels

    state: str = "waiting"
    reason: str = ""
    finished: int | None = None
    history: list[tuple[int, str, str]] = field(default_factory=list)

    due: int | None = None  # while it waits for its window, when that should be complete
    patience: int = 0  # beyond that
    sparse: str = ""  # a channel or a source of which no more is expected
    late: str = ""  # a source whose samples have come since its last attempt began
    incomplete: list[str] = field(default_factory=list)
    ring_ids: dict[str, str] = field(default_factory=dict)

    # Of its last attempt. The key is empty once that has an outcome.
    attempts: int = 0
    key: str = ""
    agent: str = ""
    agent_id: str = ""
    started: int | None = None
    exit_status: int | None = None
    retries: int = 0
    backoff: int = 0
    pieces: int = 0
    output_bytes: list[int] = field(default_factory=list)  # of each attempt whose output is kept

    # Since it was added, or retried by hand.
    failures: int = 0
    returns: int = 0
    losses: int = 0
    not_before: int = 0

    @classmethod
    def decode(cls, record: bytes) -> "Job":
        return cls(**json.loads(record))

    def encode(self) -> bytes:
        return json.dumps({name: getattr(self, name) for name in self.__slots__}).encode()

    @property
    def order_bytes(self) -> int:
        """About. It grows while the job waits for its window, and learns of rings."""
        texts = (self.channels, self.metadata, self.metadata.values(), self.ring_ids)
        return sum(map(len, chain(*texts, self.ring_ids.values())))

    @property
    def has_read(self) -> bool:
        """Its window, and will not again by itself."""
        return self.state in ("running", "completed")

    @property
    def lacks_samples(self) -> bool:
        return bool(self.late) and self.has_read

    def await_window(self, due: int, now: int) -> None:
        """For one that is added or retried by hand, and so is not to wait long for the past."""
        if self.channels or due > now:
            self.due, self.incomplete = due, []
            self.patience = PATIENCE if due > now else _SHORT_PATIENCE

    def expects(self, channel: str) -> bool:
        return self.sparse not in (channel, source_of(channel))

    def become(self, state: str, reason: str, now: int) -> None:
        self.state, self.reason = state, reason
        self.history = [*self.history[1 - _HISTORY :], (now, state, reason)]

    def describe(self, obstacle: str = "") -> pb.JobInfo:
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
            reason="; ".join(filter(None, [self.reason, obstacle, late])),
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
