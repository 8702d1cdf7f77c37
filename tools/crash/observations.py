"""What the harness has observed of a run: the journals, and running totals taken from them."""

from collections import Counter
from dataclasses import dataclass, field

from tools.crash.journal import Listed, Lost, Opened, Progress, Record, Seen, Started, Stepped
from tools.crash.plan import FailureKind

SERVER, AUDIT = "server", "audit"


@dataclass
class Observations:
    """The journals of all processes, by role, and the counts that a scenario waits on.

    A role names a process and its successors: a server, a sink, or a source by its ring's name.
    """

    # For each role, the records of its processes one after another.
    journals: dict[str, list[Record]] = field(default_factory=dict)
    kills: Counter[str] = field(default_factory=Counter)
    failure_counts: Counter[FailureKind] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)  # those found while the run was going on
    # For each ring, the end of the frames that were acknowledged to its source.
    acknowledged: Counter[str] = field(default_factory=Counter)
    flushed: Counter[str] = field(default_factory=Counter)  # likewise, of the frames flushed
    # For each reader and ring, the end of the frames that it was shown.
    shown: Counter[tuple[str, str]] = field(default_factory=Counter)
    progress: dict[str, Progress] = field(default_factory=dict)  # of each ring's last source
    steps: Stepped = field(default_factory=Stepped)  # of the corrector
    windows_checked: int = 0  # how often its ring was compared with a sorted list
    outages: int = 0
    position: str = ""  # the last stream position that a sink has saved
    _first: dict[str, int] = field(default_factory=dict)

    def add(self, role: str, record: Record) -> None:
        """Append a record to the journal of `role`, and update the totals."""
        self.journals.setdefault(role, []).append(record)
        match record:
            case Opened(first=first):
                self._first[role] = first
            case Started():  # the ring's end is unknown, but is no less than this
                self._first[role] = self.acknowledged[role]
                self.progress[role] = Progress(0, 0)
            case Progress(flushed=flushed, acknowledged=count):
                self.progress[role] = record
                self.flushed[role] = self._first[role] + flushed
                if count:
                    self.acknowledged[role] = self._first[role] + count
            case Stepped():
                self.steps = record
            case Listed(ring=ring, end=end):
                self.shown[role, ring] = end
            case Seen(ring=ring, frame=frame):
                self.shown[role, ring] = frame + 1
        if isinstance(record, Seen | Lost) and record.position:
            self.position = record.position

    def check_recovery(self, ring: str, end: int) -> None:
        """Check that a restarted server's ring, which ends at `end`, has lost nothing.

        Call this before any client reaches the server, since a resend would fill a hole.
        """
        back = self._back(ring, end)
        if self.acknowledged[ring] > end:
            self.faults.append(
                f"acknowledged frames were lost: {back}, not {self.acknowledged[ring]} or more"
            )
        self.check_shown(ring, end)

    def check_shown(self, ring: str, end: int) -> None:
        """Check that the ring still has every frame that a sink has seen.

        This is the part of `check_recovery` that also holds for a mirror's copy, which may lag.
        """
        back = self._back(ring, end)
        for (role, name), shown in self.shown.items():
            if name == ring and shown > end:
                self.faults.append(f"a frame vanished: {back}, but {role} saw frame {shown - 1}")

    def _back(self, ring: str, end: int) -> str:
        return f"after kill {self.kills.total()}, ring {ring!r} came back with its end at {end}"
