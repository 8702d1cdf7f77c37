"""Plans what an import will store, and stores it.

Planning refuses beforehand whatever the ring would refuse halfway through the file.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import rbnb
from rbnb.formats.recording import Recording
from rbnb.importer.overlap import Overlap, RowCount, find_overlap
from rbnb.importer.survey import RecordingView, Survey
from rbnb.model.channel import SHARED_UNFIT, Channel, check_channel_count
from rbnb.model.errors import Error, InvalidArgument, InvalidFrame
from rbnb.model.limits import UNLIMITED, Limits, LimitsRequest, format_size
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time, to_duration, to_time

_ANOTHER = "choose another --source"
_OWN_SOURCE = "import the file into a source of its own, with another --source"


@dataclass(frozen=True, slots=True)
class ImportPlan:
    """The samples of one file that are to be stored, their totals, and notes for the user."""

    view: RecordingView
    survey: Survey
    notes: list[str] = field(default_factory=list)

    @property
    def all_notes(self) -> list[str]:
        return [*self.view.recording.notes, *self.notes]


def plan_recording(recording: Recording, start: int | None, now: int, horizon: int) -> ImportPlan:
    """Return a plan to store all of a recording, shifted to its place in time.

    `start` is the time for its first sample if it has dates, and otherwise for its time 0. With
    neither dates nor `start`, it ends `now`. No sample may be later than `horizon`.
    """
    survey, notes = Survey.of(RecordingView(recording)), []
    if start is not None:
        shift = start - survey.first_time * recording.dated
    elif recording.dated:
        shift = 0
    else:
        shift = now - survey.last_time
        notes.append("The file has no absolute time, so it ends now; --start sets one.")
    survey = survey.moved(shift)
    if survey.first_time < MIN_TIME or survey.last_time > MAX_TIME:
        raise InvalidArgument("the file would reach outside the years 1678 to 2261")
    if survey.last_time > horizon:
        raise InvalidArgument(
            f"the file would end over an hour ahead, at {format_time(survey.last_time)};"
            " if its times are local, give --timezone, or else pass --allow-future"
        )
    return ImportPlan(RecordingView(recording, shift), survey, notes)


def fit_to_ring(
    plan: ImportPlan, sink: rbnb.Sink, source: str, *, all_new: bool = False
) -> ImportPlan:
    """Check a plan's types against the ring, and leave out the samples that the ring already has.

    With `all_new`, the caller knows that the ring has none of them, and no samples are compared.
    """
    if not (rings := sink.sources(source)):
        return plan
    known = channels_in(sink, source)
    _check_types(plan.survey, known)
    return plan if all_new else _without_old(plan, sink, rings[0], known)


def channels_in(sink: rbnb.Sink, source: str) -> dict[str, rbnb.ChannelInfo]:
    """Return a ring's channels, by their names without the source."""
    return {each.name.partition("/")[2]: each for each in sink.channels(f"{source}/**")}


def _check_types(survey: Survey, known: dict[str, rbnb.ChannelInfo]) -> None:
    """Refuse a file whose channels differ from the ring's in type, bits or unit."""
    check_channel_count(len({*known, *survey.contents} - {SHARED_UNFIT}))
    for name, content in survey.contents.items():
        if not (info := known.get(name)):
            continue
        channel = content.channel
        try:
            Channel(info.dtype, info.shape).updated(info.name, channel)
        except InvalidFrame as error:
            advice = "; --missing names marks that are no text" * (channel.dtype == "text")
            raise InvalidArgument(f"{error}{advice}") from None
        bits = channel.attributes.get("bits")
        if bits and (had := info.attributes.get("bits", bits)) != bits:
            raise InvalidArgument(f"{info.name} has {had}-bit samples, not {bits}-bit; {_ANOTHER}")
        if info.unit and channel.unit not in (None, info.unit):
            raise InvalidArgument(f"{info.name} is in {info.unit}, not {channel.unit}; {_ANOTHER}")


def _without_old(
    plan: ImportPlan, sink: rbnb.Sink, ring: rbnb.SourceInfo, known: dict[str, rbnb.ChannelInfo]
) -> ImportPlan:
    """Return the plan without the samples that the ring has, or once had."""
    held = {}
    for name, content in plan.survey.filled.items():
        # A seldom-written channel may have had all its samples trimmed. They were then older than
        # the ring's oldest sample.
        info = known.get(name)
        emptied = ring.oldest if ring.frames.start and info and info.dtype else None
        oldest, newest = (info.oldest, info.newest) if info and info.samples else (emptied, emptied)
        if oldest is not None and newest is not None and content.first_time <= to_time(newest):
            held[name] = to_time(oldest) if ring.frames.start else MIN_TIME - 1, to_time(newest)
    if not held:
        return plan
    overlap = find_overlap(plan.view, sink, ring.name, held)
    notes = _check_overlap(overlap, ring.name, ends_now=bool(plan.notes))
    view = replace(plan.view, skip=overlap.old)
    return ImportPlan(view, Survey.of(view), plan.notes + notes)


def _check_overlap(overlap: Overlap, source: str, ends_now: bool) -> list[str]:
    """Refuse rows in the ring's past, unless the ring has them or once had them. Returns notes.

    `ends_now` means that the file has no dates, and was shifted to end at the present.
    """
    absent, expired, different = overlap.absent, overlap.expired, overlap.different
    if expired.count and not overlap.stored:  # no sign that the ring ever had this file
        absent = RowCount(expired.count + absent.count, expired.first_time)
    if absent.count:
        again = ", or, if it is one that has grown, give its --start" * ends_now
        raise InvalidArgument(
            f"time would go back: {_rows(absent)} older than the newest in ring {source!r} and not"
            f" in it, and a ring takes nothing into its past: {_OWN_SOURCE}{again}"
        )
    if different.count:
        raise InvalidArgument(
            f"time would go back: {_rows(different)} at times for which ring {source!r} has other"
            f" values: {_OWN_SOURCE}"
        )
    notes = []
    if overlap.stored:
        notes.append(f"Samples that the ring has already are left out: {overlap.stored:,}.")
    if overlap.different_at_end.count:
        notes.append(
            f"{_rows(overlap.different_at_end)} at the ring's newest time, with other values than"
            " it has. Both are kept; if the file was cut off there before,"
            " the later one is right."
        )
    if expired.count:
        notes.append(f"{_rows(expired)} older than all that the ring still holds, and left out.")
    return notes


def _rows(rows: RowCount) -> str:
    first, count = format_time(rows.first_time), rows.count
    return f"1 row, at {first}, is" if count == 1 else f"{count:,} rows, from {first}, are"


def check_room(
    survey: Survey,
    sink: rbnb.Sink,
    source: str,
    requested: LimitsRequest,
    default_bytes: Callable[[], int],
) -> None:
    """Refuse an import that the ring is too small to keep whole, even with the requested limits.

    `default_bytes` asks the server what size a new ring gets by default.
    """
    if rings := sink.sources(source):
        limits = _limits_of(rings[0]).grown(requested)[0]
    else:
        limits = Limits.new(requested, Limits.unsized(default_bytes()))
    size = survey.nbytes + (survey.time_bytes if limits.counts_times else 0)
    if survey.frames > limits.frames:
        short = f"keep only {limits.frames:,} of {survey.frames:,} frames"
    elif survey.frames > 1 and size > limits.max_bytes:
        short = f"keep only {format_size(limits.max_bytes)} of {format_size(size)}"
    else:
        return
    raise InvalidArgument(f"ring {source!r} is too small, and would {short}: give --archive all")


def _limits_of(ring: rbnb.SourceInfo) -> Limits:
    return Limits(
        ring.cache,
        UNLIMITED if ring.archive == "all" else ring.archive,
        ring.max_bytes or UNLIMITED,
        UNLIMITED if ring.max_age is None else to_duration(ring.max_age),
        counts_times=ring.counts_times,
    )


def store(
    plan: ImportPlan, writer: rbnb.Source, sink: rbnb.Sink, progress: Callable[[int], object]
) -> list[str]:
    """Write a plan's frames to the ring.

    Returns a note if the ring dropped older frames for them.
    """
    before = sink.sources(writer.name)[0].frames
    for name, content in plan.survey.contents.items():
        writer.register(name, **asdict(content.channel))
    for frame in plan.view.frames():
        writer.flush({name: series for name, series in frame.items() if len(series)})
        progress(sum(map(len, frame.values())))
    writer.sync()
    held = sink.sources(writer.name)[0].frames
    if held.start > before.stop:  # by a limit on age, which no plan foresees
        raise Error(
            f"ring {writer.name!r} is too small, and has kept only {len(held):,} of the file's"
            f" {held.stop - before.stop:,} frames: clear it, and import with --archive all"
        )
    if dropped := held.start - before.start:
        return [
            f"The ring is full, and has dropped its oldest frames to make room: {dropped:,}."
            " --archive all keeps everything."
        ]
    return []
