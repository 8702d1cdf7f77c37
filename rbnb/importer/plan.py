"""Plans what an import will store.

Planning refuses beforehand whatever the ring would refuse halfway through a file.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

import rbnb
from rbnb.importer.file_group import FileGroup
from rbnb.importer.overlap import Choice, RingComparison, SampleCounts, Twins
from rbnb.importer.ring_reader import RingReader
from rbnb.importer.survey import ChannelSurvey, Frame, Survey
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument, InvalidFrame
from rbnb.model.limits import UNLIMITED, Limits, LimitsRequest, format_size
from rbnb.model.series import Series, cut, joined, taken
from rbnb.model.times import format_time, to_duration, to_time

# Returns what to store of a frame, given its number and itself.
_Chooser = Callable[[int, Frame], Mapping[str, Choice]]


@dataclass(slots=True)
class ImportPlan:
    """What is to be stored of a group of files, and how."""

    group: FileGroup
    survey: Survey  # of the samples that are to be stored
    replaces: bool = False
    counts: SampleCounts = field(default_factory=SampleCounts)
    choices: list[Mapping[str, Choice]] = field(default_factory=list)  # for each frame, if compared
    twins: Mapping[int, Mapping[str, Twins]] = field(default_factory=dict)
    # The channels to hide from a first to a last time, where no replacing frame reaches.
    to_hide: Mapping[tuple[int, int], list[str]] = field(default_factory=dict)
    newest: Mapping[str, int] = field(default_factory=dict)  # of the ring's channels
    is_late: bool = False
    other_units: dict[str, str] = field(default_factory=dict)  # the ring's, where they differ
    # What the samples count as, where the files give no unit and the channel has had several.
    assumed_units: dict[str, str] = field(default_factory=dict)

    def frames(self) -> Iterator[Frame]:
        """Yield the samples that are to be stored. Some series may be empty."""
        if not self.choices:
            return self.group.frames()
        return _chosen(self.group.frames(), lambda number, _: self.choices[number])


def _chosen(frames: Iterator[Frame], choose: _Chooser) -> Iterator[Frame]:
    previous: dict[str, Series] = {}
    for number, frame in enumerate(frames):
        kept = dict(frame)
        for name, (bits, bridge) in choose(number, frame).items():
            series = frame[name]
            places = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8)))
            if len(places) and places[-1] - places[0] == len(places) - 1:
                kept[name] = cut(series, int(places[0]), int(places[-1]) + 1)
            else:
                kept[name] = taken(series, places)
            if bridge:
                end = len(previous[name])
                kept[name] = joined([cut(previous[name], end - bridge, end), kept[name]])
            previous[name] = series
        yield kept


def plan_alone(group: FileGroup) -> ImportPlan:
    """Return a plan to store all of a group, as for a ring that has nothing at its times."""
    survey = group.survey
    if not group.is_plain or len(survey.contents) < len(group.files[0].survey.contents):
        survey = Survey.of(group.frames())
    return ImportPlan(group, survey)


@dataclass(frozen=True, slots=True)
class RingPlanner:
    """Makes plans for a ring as it is now. `limits` are those that the import asks for."""

    reader: RingReader
    ring: rbnb.SourceInfo
    known: Mapping[str, rbnb.ChannelInfo]
    limits: LimitsRequest
    replace: bool

    def check_types(self, survey: Survey) -> None:
        """Refuse a file whose channels differ from the ring's in type or bits."""
        for name, content in survey.contents.items():
            if info := self.known.get(name):
                had = Channel(info.dtype, info.shape, attributes=info.attributes)
                check_same_type(info.name, had, content.channel)

    def plan(self, group: FileGroup, whole: Survey, grown_at: int | None = None) -> ImportPlan:
        """Compare a group with the ring. `whole` is the survey of all files of the import.

        `grown_at` is the present time, if the group has only the rows just added to its file.
        """
        known = {name: self.known[name] for name in group.survey.contents if name in self.known}
        typed = [name for name, info in known.items() if info.dtype]
        if typed and self.reader.has_held(typed, group.first_time, group.last_time):
            plan = self._compared(group, typed, whole, grown=grown_at is not None)
        else:
            plan = plan_alone(group)
        plan.newest = {
            name: to_time(info.newest) for name, info in known.items() if info.newest is not None
        }
        # A stamp in the future does not make the rows late that a logger writes after it.
        plan.is_late = any(
            own.first_time < plan.newest[name] and not (grown_at and plan.newest[name] > grown_at)
            for name, own in plan.survey.filled.items()
            if name in plan.newest
        )
        for name, info in known.items():
            if info.unit and group.survey.contents[name].channel.unit not in (None, info.unit):
                plan.other_units[name] = info.unit
        for name, own in plan.survey.filled.items():
            if name in known and not own.channel.unit and (units := _units_at(known[name], own)):
                plan.assumed_units[name] = units
        return plan

    def check_guess(self, survey: Survey) -> None:
        """Refuse a file that was moved to end now, if it would lie among the ring's samples."""
        for name, own in survey.filled.items():
            newest = self.known[name].newest if name in self.known else None
            if newest is not None and own.first_time <= to_time(newest):
                raise InvalidArgument(
                    "it has no absolute time, and if it ended now it would start before the newest"
                    f" sample of {self.known[name].name}: give its --start"
                )

    def _compared(
        self, group: FileGroup, names: Sequence[str], whole: Survey, *, grown: bool
    ) -> ImportPlan:
        comparison = RingComparison(
            self.reader,
            group,
            dict.fromkeys(names),
            replace=self.replace,
            skips_expired=not self._has_room_beside(whole),
            grown=grown,
        )
        choices: list[Mapping[str, Choice]] = []

        def choose(number: int, frame: Frame) -> Mapping[str, Choice]:
            choices.append(comparison.choose(number, frame))
            return choices[-1]

        survey = Survey.of(_chosen(group.frames(), choose))
        for name, choice in (item for each in choices for item in each.items()):
            survey.contents[name].samples -= choice.bridge  # they are sent again, but are not new
        to_hide = comparison.beyond_the_ends() if self.replace else {}
        counts, twins = comparison.counts, comparison.twins
        return ImportPlan(group, survey, self.replace, counts, choices, twins, to_hide)

    def _has_room_beside(self, survey: Survey) -> bool:
        """Whether the ring could keep these frames with its own, as after a clear or a resize.

        If not, samples that it has dropped would only push out newer ones, at each import again.
        """
        ring, limits = self.ring, limits_of(self.ring).grown(self.limits)[0]
        size = ring.bytes + survey.nbytes
        if limits.counts_times:  # supposing that the ring's times take the same share
            size += size * survey.time_bytes // max(survey.nbytes, 1)
        fits = len(ring.frames) + survey.frames <= limits.frames and size <= limits.max_bytes
        return not ring.frames or (fits and limits.max_age == UNLIMITED)


def _units_at(info: rbnb.ChannelInfo, own: ChannelSurvey) -> str:
    """Name a channel's units at the times of these samples, or return "" if it has had only one."""
    if len({each.unit for each in info.history if each.unit}) < 2:
        return ""
    text = last = ""
    for version in info.history:
        unit = version.unit or "having no unit"
        if version.since is None or (since := to_time(version.since)) <= own.first_time:
            text = last = unit
        elif since <= own.last_time and unit != last:
            text, last = f"{text}, then as {unit} from {format_time(since)}", unit
    return text


def check_same_type(name: str, had: Channel, channel: Channel) -> None:
    """Refuse samples that differ from a channel's in type or bits."""
    try:
        Channel(had.dtype, had.shape).updated(name, channel)
    except InvalidFrame as error:
        advice = "; --missing names marks that are no text" * (channel.dtype == "text")
        raise InvalidArgument(f"{error}{advice}") from None
    bits = channel.attributes.get("bits")
    if bits and (had_bits := had.attributes.get("bits", bits)) != bits:
        raise InvalidArgument(
            f"{name} has {had_bits}-bit samples, not {bits}-bit; choose another --source"
        )


def check_room(survey: Survey, source: str, limits: Limits) -> None:
    """Refuse an import that a ring with these limits is too small to keep whole."""
    size = survey.nbytes + (survey.time_bytes if limits.counts_times else 0)
    if survey.frames > limits.frames:
        short = f"keep only {limits.frames:,} of {survey.frames:,} frames"
    elif survey.frames > 1 and size > limits.max_bytes:
        short = f"keep only {format_size(limits.max_bytes)} of {format_size(size)}"
    else:
        return
    raise InvalidArgument(f"ring {source!r} is too small, and would {short}: give --archive all")


def limits_of(ring: rbnb.SourceInfo) -> Limits:
    return Limits(
        ring.cache,
        UNLIMITED if ring.archive == "all" else ring.archive,
        ring.max_bytes or UNLIMITED,
        UNLIMITED if ring.max_age is None else to_duration(ring.max_age),
        counts_times=ring.counts_times,
    )


def total_of(plans: Sequence[ImportPlan]) -> Survey:
    total = Survey()
    for plan in plans:
        total.extend(plan.survey)
    return total


def notes_on_plans(plans: Sequence[ImportPlan], source: str) -> list[str]:
    """Return notes on the samples that are left out or replaced, and on other units."""
    notes = []
    if hidden := sum(each.counts.hidden for each in plans):
        notes.append(
            f"Samples that were hidden or replaced in the ring stay hidden: {hidden:,}."
            f" `rbnb channel hidden {source}` lists the spans."
        )
    if expired := sum(each.counts.expired for each in plans):
        notes.append(
            f"Samples from a time that the ring has dropped are left out: {expired:,}."
            " --replace stores them."
        )
    if replaced := sum(each.counts.replaced for each in plans):
        notes.append(f"Samples of the ring that are replaced, and so hidden: {replaced:,}.")
    for plan in plans:
        for name in plan.other_units.keys() & plan.survey.filled.keys():
            unit = plan.survey.contents[name].channel.unit
            notes.append(
                f"{source}/{name} stays in {plan.other_units[name]}, and only the imported samples"
                f" are in {unit}."
            )
        notes += [
            f"{source}/{name} has had several units, and the file gives none, so its samples count"
            f" as {units}. If that is wrong, put a row of units below the table's header, and"
            " import it with --replace."
            for name, units in plan.assumed_units.items()
        ]
    return [*dict.fromkeys(notes)]


def count_line(plans: Sequence[ImportPlan]) -> str:
    """Say how many of the files' samples are new, and how many are not."""
    new = sum(each.survey.samples for each in plans)
    old = sum(each.counts.stored + each.counts.hidden for each in plans)
    in_files = sum(each.group.survey.samples - each.counts.expired for each in plans)
    shared = f", {in_files - new - old:,} shared by files" * (in_files > new + old)
    return f"Samples: {new:,} new, {old:,} in the ring already{shared}."
