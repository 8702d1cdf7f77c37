"""All that is known of a run."""

from collections import Counter
from dataclasses import dataclass, field

from tools.crash.journal import Listed, Lost, Opened, Progress, Record, Seen, Started
from tools.crash.plan import Trouble

SERVER, AUDIT = "server", "audit"


@dataclass
class Evidence:
    # For each role, the records of its processes one after another.
    journals: dict[str, list[Record]] = field(default_factory=dict)
    kills: Counter[str] = field(default_factory=Counter)
    troubles: Counter[Trouble] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)  # those that showed during the run
    # For each ring, the end of the frames that its source was promised.
    acknowledged: Counter[str] = field(default_factory=Counter)
    flushed: Counter[str] = field(default_factory=Counter)  # and of those that it has sent
    # For each reader and ring, the end of the frames that it was shown.
    shown: Counter[tuple[str, str]] = field(default_factory=Counter)
    progress: dict[str, Progress] = field(default_factory=dict)  # of each ring's last source
    outages: int = 0
    position: str = ""  # the last that a sink has saved
    _first: dict[str, int] = field(default_factory=dict)

    def add(self, role: str, record: Record) -> None:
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
            case Listed(ring=ring, end=end):
                self.shown[role, ring] = end
            case Seen(ring=ring, frame=frame):
                self.shown[role, ring] = frame + 1
        if isinstance(record, Seen | Lost) and record.position:
            self.position = record.position

    def check_recovery(self, ring: str, end: int) -> None:
        """To be called before any client reaches a new server, since a resend would fill a hole."""
        back = self._back(ring, end)
        if self.acknowledged[ring] > end:
            self.faults.append(
                f"acknowledged frames were lost: {back}, not {self.acknowledged[ring]} or more"
            )
        self.check_shown(ring, end)

    def check_shown(self, ring: str, end: int) -> None:
        """As much of `check_recovery` as holds for a mirror's copy, which may lag."""
        back = self._back(ring, end)
        for (role, name), shown in self.shown.items():
            if name == ring and shown > end:
                self.faults.append(f"a frame vanished: {back}, but {role} saw frame {shown - 1}")

    def _back(self, ring: str, end: int) -> str:
        return f"after kill {self.kills.total()}, ring {ring!r} came back with its end at {end}"
