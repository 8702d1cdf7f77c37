from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Late(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LATE_UNSPECIFIED: _ClassVar[Late]
    LATE_MERGE: _ClassVar[Late]
    LATE_REPLACE: _ClassVar[Late]

class Reference(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REFERENCE_NEWEST: _ClassVar[Reference]
    REFERENCE_ABSOLUTE: _ClassVar[Reference]
    REFERENCE_OLDEST: _ClassVar[Reference]
    REFERENCE_ALIGNED: _ClassVar[Reference]
    REFERENCE_AFTER: _ClassVar[Reference]
    REFERENCE_MODIFIED: _ClassVar[Reference]
    REFERENCE_NEXT: _ClassVar[Reference]
    REFERENCE_PREVIOUS: _ClassVar[Reference]
LATE_UNSPECIFIED: Late
LATE_MERGE: Late
LATE_REPLACE: Late
REFERENCE_NEWEST: Reference
REFERENCE_ABSOLUTE: Reference
REFERENCE_OLDEST: Reference
REFERENCE_ALIGNED: Reference
REFERENCE_AFTER: Reference
REFERENCE_MODIFIED: Reference
REFERENCE_NEXT: Reference
REFERENCE_PREVIOUS: Reference

class Block(_message.Message):
    __slots__ = ("frame_count", "tracks", "flags")
    FRAME_COUNT_FIELD_NUMBER: _ClassVar[int]
    TRACKS_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    frame_count: int
    tracks: _containers.RepeatedCompositeFieldContainer[Track]
    flags: bytes
    def __init__(self, frame_count: _Optional[int] = ..., tracks: _Optional[_Iterable[_Union[Track, _Mapping]]] = ..., flags: _Optional[bytes] = ...) -> None: ...

class Track(_message.Message):
    __slots__ = ("frames", "samples_per_frame", "sample_counts", "timing", "columns")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_PER_FRAME_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_COUNTS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    frames: bytes
    samples_per_frame: int
    sample_counts: bytes
    timing: _containers.RepeatedCompositeFieldContainer[Segment]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    def __init__(self, frames: _Optional[bytes] = ..., samples_per_frame: _Optional[int] = ..., sample_counts: _Optional[bytes] = ..., timing: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("times", "run")
    TIMES_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    times: bytes
    run: Run
    def __init__(self, times: _Optional[bytes] = ..., run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("anchor", "rate_numerator", "rate_denominator", "first", "count")
    ANCHOR_FIELD_NUMBER: _ClassVar[int]
    RATE_NUMERATOR_FIELD_NUMBER: _ClassVar[int]
    RATE_DENOMINATOR_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    anchor: int
    rate_numerator: int
    rate_denominator: int
    first: int
    count: int
    def __init__(self, anchor: _Optional[int] = ..., rate_numerator: _Optional[int] = ..., rate_denominator: _Optional[int] = ..., first: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("channels", "dtype", "shape", "data", "lengths")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedScalarFieldContainer[str]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    lengths: bytes
    def __init__(self, channels: _Optional[_Iterable[str]] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., lengths: _Optional[bytes] = ...) -> None: ...

class Channel(_message.Message):
    __slots__ = ("name", "dtype", "shape", "unit", "description", "mime", "attributes_json", "history")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    MIME_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_JSON_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    shape: Shape
    unit: str
    description: str
    mime: str
    attributes_json: str
    history: _containers.RepeatedCompositeFieldContainer[ChannelVersion]
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., unit: _Optional[str] = ..., description: _Optional[str] = ..., mime: _Optional[str] = ..., attributes_json: _Optional[str] = ..., history: _Optional[_Iterable[_Union[ChannelVersion, _Mapping]]] = ...) -> None: ...

class ChannelVersion(_message.Message):
    __slots__ = ("until", "unit", "description", "mime", "attributes_json")
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    MIME_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_JSON_FIELD_NUMBER: _ClassVar[int]
    until: int
    unit: str
    description: str
    mime: str
    attributes_json: str
    def __init__(self, until: _Optional[int] = ..., unit: _Optional[str] = ..., description: _Optional[str] = ..., mime: _Optional[str] = ..., attributes_json: _Optional[str] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("sizes",)
    SIZES_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("cache", "archive", "max_bytes", "max_age", "counts_times")
    CACHE_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_AGE_FIELD_NUMBER: _ClassVar[int]
    COUNTS_TIMES_FIELD_NUMBER: _ClassVar[int]
    cache: int
    archive: int
    max_bytes: int
    max_age: int
    counts_times: bool
    def __init__(self, cache: _Optional[int] = ..., archive: _Optional[int] = ..., max_bytes: _Optional[int] = ..., max_age: _Optional[int] = ..., counts_times: bool = ...) -> None: ...

class WriteRequest(_message.Message):
    __slots__ = ("open", "append", "close", "clock")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    APPEND_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    open: Open
    append: Append
    close: Close
    clock: ClockReport
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., append: _Optional[_Union[Append, _Mapping]] = ..., close: _Optional[_Union[Close, _Mapping]] = ..., clock: _Optional[_Union[ClockReport, _Mapping]] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("source", "session", "limits", "takeover", "ring_id", "wait", "mirror", "append", "skips", "asked_before", "leaseless", "backfill", "resumes")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    TAKEOVER_FIELD_NUMBER: _ClassVar[int]
    RING_ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    APPEND_FIELD_NUMBER: _ClassVar[int]
    SKIPS_FIELD_NUMBER: _ClassVar[int]
    ASKED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    LEASELESS_FIELD_NUMBER: _ClassVar[int]
    BACKFILL_FIELD_NUMBER: _ClassVar[int]
    RESUMES_FIELD_NUMBER: _ClassVar[int]
    source: str
    session: str
    limits: Limits
    takeover: bool
    ring_id: str
    wait: int
    mirror: Mark
    append: bool
    skips: bool
    asked_before: bool
    leaseless: bool
    backfill: bool
    resumes: bool
    def __init__(self, source: _Optional[str] = ..., session: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., takeover: bool = ..., ring_id: _Optional[str] = ..., wait: _Optional[int] = ..., mirror: _Optional[_Union[Mark, _Mapping]] = ..., append: bool = ..., skips: bool = ..., asked_before: bool = ..., leaseless: bool = ..., backfill: bool = ..., resumes: bool = ...) -> None: ...

class Mark(_message.Message):
    __slots__ = ("source", "lineage", "ring_id", "channels", "mirror", "next_frame", "not_before", "lost", "breaks", "lag_frames", "lag", "as_of", "limits", "correction_cursor", "selection")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    RING_ID_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    NEXT_FRAME_FIELD_NUMBER: _ClassVar[int]
    NOT_BEFORE_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    BREAKS_FIELD_NUMBER: _ClassVar[int]
    LAG_FRAMES_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    AS_OF_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_CURSOR_FIELD_NUMBER: _ClassVar[int]
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    source: str
    lineage: _containers.RepeatedScalarFieldContainer[str]
    ring_id: str
    channels: str
    mirror: str
    next_frame: int
    not_before: int
    lost: int
    breaks: int
    lag_frames: int
    lag: int
    as_of: int
    limits: Limits
    correction_cursor: CorrectionCursor
    selection: str
    def __init__(self, source: _Optional[str] = ..., lineage: _Optional[_Iterable[str]] = ..., ring_id: _Optional[str] = ..., channels: _Optional[str] = ..., mirror: _Optional[str] = ..., next_frame: _Optional[int] = ..., not_before: _Optional[int] = ..., lost: _Optional[int] = ..., breaks: _Optional[int] = ..., lag_frames: _Optional[int] = ..., lag: _Optional[int] = ..., as_of: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., correction_cursor: _Optional[_Union[CorrectionCursor, _Mapping]] = ..., selection: _Optional[str] = ...) -> None: ...

class CorrectionCursor(_message.Message):
    __slots__ = ("next_correction", "next_span")
    NEXT_CORRECTION_FIELD_NUMBER: _ClassVar[int]
    NEXT_SPAN_FIELD_NUMBER: _ClassVar[int]
    next_correction: int
    next_span: int
    def __init__(self, next_correction: _Optional[int] = ..., next_span: _Optional[int] = ...) -> None: ...

class MoveCopyRequest(_message.Message):
    __slots__ = ("source", "former_names", "mirror", "append")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FORMER_NAMES_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    APPEND_FIELD_NUMBER: _ClassVar[int]
    source: str
    former_names: _containers.RepeatedScalarFieldContainer[str]
    mirror: Mark
    append: bool
    def __init__(self, source: _Optional[str] = ..., former_names: _Optional[_Iterable[str]] = ..., mirror: _Optional[_Union[Mark, _Mapping]] = ..., append: bool = ...) -> None: ...

class MoveCopyReply(_message.Message):
    __slots__ = ("found", "refusal")
    FOUND_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    found: str
    refusal: str
    def __init__(self, found: _Optional[str] = ..., refusal: _Optional[str] = ...) -> None: ...

class Append(_message.Message):
    __slots__ = ("sequence", "block", "channels", "allow_future", "mark", "defer_ack", "late", "correction", "hidden")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_FUTURE_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    DEFER_ACK_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    block: Block
    channels: _containers.RepeatedCompositeFieldContainer[Channel]
    allow_future: bool
    mark: Mark
    defer_ack: bool
    late: Late
    correction: Correction
    hidden: _containers.RepeatedCompositeFieldContainer[HiddenSpan]
    def __init__(self, sequence: _Optional[int] = ..., block: _Optional[_Union[Block, _Mapping]] = ..., channels: _Optional[_Iterable[_Union[Channel, _Mapping]]] = ..., allow_future: bool = ..., mark: _Optional[_Union[Mark, _Mapping]] = ..., defer_ack: bool = ..., late: _Optional[_Union[Late, str]] = ..., correction: _Optional[_Union[Correction, _Mapping]] = ..., hidden: _Optional[_Iterable[_Union[HiddenSpan, _Mapping]]] = ...) -> None: ...

class ClockReport(_message.Message):
    __slots__ = ("ahead", "server_unset", "stamps_by_server")
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    SERVER_UNSET_FIELD_NUMBER: _ClassVar[int]
    STAMPS_BY_SERVER_FIELD_NUMBER: _ClassVar[int]
    ahead: int
    server_unset: bool
    stamps_by_server: bool
    def __init__(self, ahead: _Optional[int] = ..., server_unset: bool = ..., stamps_by_server: bool = ...) -> None: ...

class Close(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WriteReply(_message.Message):
    __slots__ = ("opened", "ack")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    opened: Opened
    ack: Ack
    def __init__(self, opened: _Optional[_Union[Opened, _Mapping]] = ..., ack: _Optional[_Union[Ack, _Mapping]] = ...) -> None: ...

class Opened(_message.Message):
    __slots__ = ("ring_id", "limits", "channels", "last_times", "server_time", "warnings", "mark", "mirror_known", "sequence", "latest_arrival", "unsynchronised", "stepped", "arrival", "first_frame", "next_frame")
    class LastTimesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    RING_ID_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    LAST_TIMES_FIELD_NUMBER: _ClassVar[int]
    SERVER_TIME_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    MIRROR_KNOWN_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LATEST_ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    UNSYNCHRONISED_FIELD_NUMBER: _ClassVar[int]
    STEPPED_FIELD_NUMBER: _ClassVar[int]
    ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    FIRST_FRAME_FIELD_NUMBER: _ClassVar[int]
    NEXT_FRAME_FIELD_NUMBER: _ClassVar[int]
    ring_id: str
    limits: Limits
    channels: _containers.RepeatedCompositeFieldContainer[Channel]
    last_times: _containers.ScalarMap[str, int]
    server_time: int
    warnings: _containers.RepeatedScalarFieldContainer[str]
    mark: Mark
    mirror_known: bool
    sequence: int
    latest_arrival: int
    unsynchronised: bool
    stepped: int
    arrival: int
    first_frame: int
    next_frame: int
    def __init__(self, ring_id: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., channels: _Optional[_Iterable[_Union[Channel, _Mapping]]] = ..., last_times: _Optional[_Mapping[str, int]] = ..., server_time: _Optional[int] = ..., warnings: _Optional[_Iterable[str]] = ..., mark: _Optional[_Union[Mark, _Mapping]] = ..., mirror_known: bool = ..., sequence: _Optional[int] = ..., latest_arrival: _Optional[int] = ..., unsynchronised: bool = ..., stepped: _Optional[int] = ..., arrival: _Optional[int] = ..., first_frame: _Optional[int] = ..., next_frame: _Optional[int] = ...) -> None: ...

class Ack(_message.Message):
    __slots__ = ("sequence", "pause", "server_time", "unsynchronised", "stepped", "deferred", "repeats", "warnings")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    SERVER_TIME_FIELD_NUMBER: _ClassVar[int]
    UNSYNCHRONISED_FIELD_NUMBER: _ClassVar[int]
    STEPPED_FIELD_NUMBER: _ClassVar[int]
    DEFERRED_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    pause: int
    server_time: int
    unsynchronised: bool
    stepped: int
    deferred: int
    repeats: int
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sequence: _Optional[int] = ..., pause: _Optional[int] = ..., server_time: _Optional[int] = ..., unsynchronised: bool = ..., stepped: _Optional[int] = ..., deferred: _Optional[int] = ..., repeats: _Optional[int] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class Cursor(_message.Message):
    __slots__ = ("source", "ring_id", "next_frame")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    RING_ID_FIELD_NUMBER: _ClassVar[int]
    NEXT_FRAME_FIELD_NUMBER: _ClassVar[int]
    source: str
    ring_id: str
    next_frame: int
    def __init__(self, source: _Optional[str] = ..., ring_id: _Optional[str] = ..., next_frame: _Optional[int] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("cursors",)
    CURSORS_FIELD_NUMBER: _ClassVar[int]
    cursors: _containers.RepeatedCompositeFieldContainer[Cursor]
    def __init__(self, cursors: _Optional[_Iterable[_Union[Cursor, _Mapping]]] = ...) -> None: ...

class SubscribeRequest(_message.Message):
    __slots__ = ("patterns", "oldest", "time", "last", "after", "backlog", "mirror")
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_FIELD_NUMBER: _ClassVar[int]
    MIRROR_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    oldest: bool
    time: int
    last: int
    after: Position
    backlog: Position
    mirror: Mirroring
    def __init__(self, patterns: _Optional[_Iterable[str]] = ..., oldest: bool = ..., time: _Optional[int] = ..., last: _Optional[int] = ..., after: _Optional[_Union[Position, _Mapping]] = ..., backlog: _Optional[_Union[Position, _Mapping]] = ..., mirror: _Optional[_Union[Mirroring, _Mapping]] = ...) -> None: ...

class Mirroring(_message.Message):
    __slots__ = ("except_sources", "compress", "bandwidth", "as_of", "correction_cursors")
    class AsOfEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class CorrectionCursorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: CorrectionCursor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[CorrectionCursor, _Mapping]] = ...) -> None: ...
    EXCEPT_SOURCES_FIELD_NUMBER: _ClassVar[int]
    COMPRESS_FIELD_NUMBER: _ClassVar[int]
    BANDWIDTH_FIELD_NUMBER: _ClassVar[int]
    AS_OF_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_CURSORS_FIELD_NUMBER: _ClassVar[int]
    except_sources: _containers.RepeatedScalarFieldContainer[str]
    compress: bool
    bandwidth: int
    as_of: _containers.ScalarMap[str, int]
    correction_cursors: _containers.MessageMap[str, CorrectionCursor]
    def __init__(self, except_sources: _Optional[_Iterable[str]] = ..., compress: bool = ..., bandwidth: _Optional[int] = ..., as_of: _Optional[_Mapping[str, int]] = ..., correction_cursors: _Optional[_Mapping[str, CorrectionCursor]] = ...) -> None: ...

class MonitorRequest(_message.Message):
    __slots__ = ("start", "credit")
    START_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    start: MonitorStart
    credit: Credit
    def __init__(self, start: _Optional[_Union[MonitorStart, _Mapping]] = ..., credit: _Optional[_Union[Credit, _Mapping]] = ...) -> None: ...

class MonitorStart(_message.Message):
    __slots__ = ("patterns", "max_lag", "after")
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    MAX_LAG_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    max_lag: int
    after: Position
    def __init__(self, patterns: _Optional[_Iterable[str]] = ..., max_lag: _Optional[int] = ..., after: _Optional[_Union[Position, _Mapping]] = ...) -> None: ...

class Credit(_message.Message):
    __slots__ = ("bytes",)
    BYTES_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    def __init__(self, bytes: _Optional[int] = ...) -> None: ...

class StreamReply(_message.Message):
    __slots__ = ("started", "truncated", "deliveries", "held", "credit_lasts")
    STARTED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    CREDIT_LASTS_FIELD_NUMBER: _ClassVar[int]
    started: Position
    truncated: _containers.RepeatedScalarFieldContainer[str]
    deliveries: _containers.RepeatedCompositeFieldContainer[Delivery]
    held: int
    credit_lasts: bool
    def __init__(self, started: _Optional[_Union[Position, _Mapping]] = ..., truncated: _Optional[_Iterable[str]] = ..., deliveries: _Optional[_Iterable[_Union[Delivery, _Mapping]]] = ..., held: _Optional[int] = ..., credit_lasts: bool = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("source", "ring_id", "first_frame", "next_frame", "block", "channels", "lost", "ring_changed", "waited", "damage", "lag_frames", "as_of", "limits", "corrections", "hidden", "correction_cursor", "corrected")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    RING_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_FRAME_FIELD_NUMBER: _ClassVar[int]
    NEXT_FRAME_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    RING_CHANGED_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    DAMAGE_FIELD_NUMBER: _ClassVar[int]
    LAG_FRAMES_FIELD_NUMBER: _ClassVar[int]
    AS_OF_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    CORRECTION_CURSOR_FIELD_NUMBER: _ClassVar[int]
    CORRECTED_FIELD_NUMBER: _ClassVar[int]
    source: str
    ring_id: str
    first_frame: int
    next_frame: int
    block: Block
    channels: _containers.RepeatedCompositeFieldContainer[Channel]
    lost: int
    ring_changed: bool
    waited: int
    damage: str
    lag_frames: int
    as_of: int
    limits: Limits
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    hidden: _containers.RepeatedCompositeFieldContainer[HiddenSpan]
    correction_cursor: CorrectionCursor
    corrected: bool
    def __init__(self, source: _Optional[str] = ..., ring_id: _Optional[str] = ..., first_frame: _Optional[int] = ..., next_frame: _Optional[int] = ..., block: _Optional[_Union[Block, _Mapping]] = ..., channels: _Optional[_Iterable[_Union[Channel, _Mapping]]] = ..., lost: _Optional[int] = ..., ring_changed: bool = ..., waited: _Optional[int] = ..., damage: _Optional[str] = ..., lag_frames: _Optional[int] = ..., as_of: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., hidden: _Optional[_Iterable[_Union[HiddenSpan, _Mapping]]] = ..., correction_cursor: _Optional[_Union[CorrectionCursor, _Mapping]] = ..., corrected: bool = ...) -> None: ...

class WindowRequest(_message.Message):
    __slots__ = ("patterns", "reference", "start", "duration", "offset", "end", "wait", "hidden")
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    reference: Reference
    start: int
    duration: int
    offset: int
    end: int
    wait: int
    hidden: bool
    def __init__(self, patterns: _Optional[_Iterable[str]] = ..., reference: _Optional[_Union[Reference, str]] = ..., start: _Optional[int] = ..., duration: _Optional[int] = ..., offset: _Optional[int] = ..., end: _Optional[int] = ..., wait: _Optional[int] = ..., hidden: bool = ...) -> None: ...

class WindowReply(_message.Message):
    __slots__ = ("channels", "pieces", "continues")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedCompositeFieldContainer[WindowChannel]
    pieces: _containers.RepeatedCompositeFieldContainer[Piece]
    continues: bool
    def __init__(self, channels: _Optional[_Iterable[_Union[WindowChannel, _Mapping]]] = ..., pieces: _Optional[_Iterable[_Union[Piece, _Mapping]]] = ..., continues: bool = ...) -> None: ...

class WindowChannel(_message.Message):
    __slots__ = ("channel", "truncated", "start", "end")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    channel: Channel
    truncated: bool
    start: int
    end: int
    def __init__(self, channel: _Optional[_Union[Channel, _Mapping]] = ..., truncated: bool = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("timing", "column")
    TIMING_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    timing: _containers.RepeatedCompositeFieldContainer[Segment]
    column: Column
    def __init__(self, timing: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., column: _Optional[_Union[Column, _Mapping]] = ...) -> None: ...

class OverviewRequest(_message.Message):
    __slots__ = ("window", "points")
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    window: WindowRequest
    points: int
    def __init__(self, window: _Optional[_Union[WindowRequest, _Mapping]] = ..., points: _Optional[int] = ...) -> None: ...

class OverviewReply(_message.Message):
    __slots__ = ("buckets",)
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    buckets: _containers.RepeatedCompositeFieldContainer[Buckets]
    def __init__(self, buckets: _Optional[_Iterable[_Union[Buckets, _Mapping]]] = ...) -> None: ...

class Buckets(_message.Message):
    __slots__ = ("channel", "start", "width", "min", "max", "mean", "count")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    channel: WindowChannel
    start: int
    width: int
    min: bytes
    max: bytes
    mean: bytes
    count: bytes
    def __init__(self, channel: _Optional[_Union[WindowChannel, _Mapping]] = ..., start: _Optional[int] = ..., width: _Optional[int] = ..., min: _Optional[bytes] = ..., max: _Optional[bytes] = ..., mean: _Optional[bytes] = ..., count: _Optional[bytes] = ...) -> None: ...

class ListSourcesRequest(_message.Message):
    __slots__ = ("patterns",)
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, patterns: _Optional[_Iterable[str]] = ...) -> None: ...

class SourceInfo(_message.Message):
    __slots__ = ("name", "ring_id", "limits", "first_frame", "next_frame", "sample_bytes", "channel_count", "oldest", "newest", "writer", "sink_count", "lineage", "counts_times", "disk_bytes", "repeats", "former_names", "next_correction")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RING_ID_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FIRST_FRAME_FIELD_NUMBER: _ClassVar[int]
    NEXT_FRAME_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_COUNT_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SINK_COUNT_FIELD_NUMBER: _ClassVar[int]
    LINEAGE_FIELD_NUMBER: _ClassVar[int]
    COUNTS_TIMES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    FORMER_NAMES_FIELD_NUMBER: _ClassVar[int]
    NEXT_CORRECTION_FIELD_NUMBER: _ClassVar[int]
    name: str
    ring_id: str
    limits: Limits
    first_frame: int
    next_frame: int
    sample_bytes: int
    channel_count: int
    oldest: int
    newest: int
    writer: str
    sink_count: int
    lineage: _containers.RepeatedScalarFieldContainer[str]
    counts_times: bool
    disk_bytes: int
    repeats: int
    former_names: _containers.RepeatedScalarFieldContainer[str]
    next_correction: int
    def __init__(self, name: _Optional[str] = ..., ring_id: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., first_frame: _Optional[int] = ..., next_frame: _Optional[int] = ..., sample_bytes: _Optional[int] = ..., channel_count: _Optional[int] = ..., oldest: _Optional[int] = ..., newest: _Optional[int] = ..., writer: _Optional[str] = ..., sink_count: _Optional[int] = ..., lineage: _Optional[_Iterable[str]] = ..., counts_times: bool = ..., disk_bytes: _Optional[int] = ..., repeats: _Optional[int] = ..., former_names: _Optional[_Iterable[str]] = ..., next_correction: _Optional[int] = ...) -> None: ...

class ListChannelsRequest(_message.Message):
    __slots__ = ("patterns",)
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, patterns: _Optional[_Iterable[str]] = ...) -> None: ...

class ChannelInfo(_message.Message):
    __slots__ = ("channel", "sample_count", "oldest", "newest", "rate", "computed", "corrected", "revision")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_COUNT_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_FIELD_NUMBER: _ClassVar[int]
    CORRECTED_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    channel: Channel
    sample_count: int
    oldest: int
    newest: int
    rate: float
    computed: bool
    corrected: bool
    revision: int
    def __init__(self, channel: _Optional[_Union[Channel, _Mapping]] = ..., sample_count: _Optional[int] = ..., oldest: _Optional[int] = ..., newest: _Optional[int] = ..., rate: _Optional[float] = ..., computed: bool = ..., corrected: bool = ..., revision: _Optional[int] = ...) -> None: ...

class ResizeRingRequest(_message.Message):
    __slots__ = ("source", "limits")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    source: str
    limits: Limits
    def __init__(self, source: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class ResizePreview(_message.Message):
    __slots__ = ("frames", "until")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    frames: int
    until: int
    def __init__(self, frames: _Optional[int] = ..., until: _Optional[int] = ...) -> None: ...

class ClearRingRequest(_message.Message):
    __slots__ = ("source",)
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    source: str
    def __init__(self, source: _Optional[str] = ...) -> None: ...

class DeleteRingRequest(_message.Message):
    __slots__ = ("source",)
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    source: str
    def __init__(self, source: _Optional[str] = ...) -> None: ...

class DeleteRingReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RenameRequest(_message.Message):
    __slots__ = ("source", "channel", "new_name")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    source: str
    channel: str
    new_name: str
    def __init__(self, source: _Optional[str] = ..., channel: _Optional[str] = ..., new_name: _Optional[str] = ...) -> None: ...

class DescribeChannelsRequest(_message.Message):
    __slots__ = ("source", "channel", "since")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    source: str
    channel: Channel
    since: int
    def __init__(self, source: _Optional[str] = ..., channel: _Optional[_Union[Channel, _Mapping]] = ..., since: _Optional[int] = ...) -> None: ...

class DropChannelRequest(_message.Message):
    __slots__ = ("source", "channel")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    source: str
    channel: str
    def __init__(self, source: _Optional[str] = ..., channel: _Optional[str] = ...) -> None: ...

class Corrected(_message.Message):
    __slots__ = ("channels",)
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, channels: _Optional[_Iterable[str]] = ...) -> None: ...

class HideRequest(_message.Message):
    __slots__ = ("source", "patterns", "start", "end", "reason")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    source: str
    patterns: _containers.RepeatedScalarFieldContainer[str]
    start: int
    end: int
    reason: str
    def __init__(self, source: _Optional[str] = ..., patterns: _Optional[_Iterable[str]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class UnhideRequest(_message.Message):
    __slots__ = ("source", "id")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    source: str
    id: str
    def __init__(self, source: _Optional[str] = ..., id: _Optional[str] = ...) -> None: ...

class ListHiddenRequest(_message.Message):
    __slots__ = ("patterns", "id")
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    id: str
    def __init__(self, patterns: _Optional[_Iterable[str]] = ..., id: _Optional[str] = ...) -> None: ...

class HiddenSpan(_message.Message):
    __slots__ = ("id", "source", "channels", "start", "end", "reason", "before_frame", "created", "number")
    ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FRAME_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    id: str
    source: str
    channels: _containers.RepeatedScalarFieldContainer[str]
    start: int
    end: int
    reason: str
    before_frame: int
    created: int
    number: int
    def __init__(self, id: _Optional[str] = ..., source: _Optional[str] = ..., channels: _Optional[_Iterable[str]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., reason: _Optional[str] = ..., before_frame: _Optional[int] = ..., created: _Optional[int] = ..., number: _Optional[int] = ...) -> None: ...

class Correction(_message.Message):
    __slots__ = ("number", "kind", "subject", "new_name", "low", "high")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    number: int
    kind: str
    subject: str
    new_name: str
    low: int
    high: int
    def __init__(self, number: _Optional[int] = ..., kind: _Optional[str] = ..., subject: _Optional[str] = ..., new_name: _Optional[str] = ..., low: _Optional[int] = ..., high: _Optional[int] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Status(_message.Message):
    __slots__ = ("version", "started", "file_bytes", "used_bytes", "room_bytes", "cache_bytes", "memory_bytes", "rings", "clients", "problems", "links", "server_time", "latest_arrival", "unsynchronised", "stepped", "seconds_until_full", "default_max_bytes")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    FILE_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    ROOM_BYTES_FIELD_NUMBER: _ClassVar[int]
    CACHE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    RINGS_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    SERVER_TIME_FIELD_NUMBER: _ClassVar[int]
    LATEST_ARRIVAL_FIELD_NUMBER: _ClassVar[int]
    UNSYNCHRONISED_FIELD_NUMBER: _ClassVar[int]
    STEPPED_FIELD_NUMBER: _ClassVar[int]
    SECONDS_UNTIL_FULL_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    version: str
    started: int
    file_bytes: int
    used_bytes: int
    room_bytes: int
    cache_bytes: int
    memory_bytes: int
    rings: _containers.RepeatedCompositeFieldContainer[RingStatus]
    clients: _containers.RepeatedCompositeFieldContainer[ClientStatus]
    problems: _containers.RepeatedScalarFieldContainer[str]
    links: _containers.RepeatedScalarFieldContainer[str]
    server_time: int
    latest_arrival: int
    unsynchronised: bool
    stepped: int
    seconds_until_full: float
    default_max_bytes: int
    def __init__(self, version: _Optional[str] = ..., started: _Optional[int] = ..., file_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., room_bytes: _Optional[int] = ..., cache_bytes: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., rings: _Optional[_Iterable[_Union[RingStatus, _Mapping]]] = ..., clients: _Optional[_Iterable[_Union[ClientStatus, _Mapping]]] = ..., problems: _Optional[_Iterable[str]] = ..., links: _Optional[_Iterable[str]] = ..., server_time: _Optional[int] = ..., latest_arrival: _Optional[int] = ..., unsynchronised: bool = ..., stepped: _Optional[int] = ..., seconds_until_full: _Optional[float] = ..., default_max_bytes: _Optional[int] = ...) -> None: ...

class RingStatus(_message.Message):
    __slots__ = ("name", "limits", "frames", "sample_bytes", "frames_per_second", "bytes_per_second", "mark", "mirror_connected", "holds_seconds", "time_bytes", "disk_bytes", "repeats")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FRAMES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    BYTES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    MIRROR_CONNECTED_FIELD_NUMBER: _ClassVar[int]
    HOLDS_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TIME_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    name: str
    limits: Limits
    frames: int
    sample_bytes: int
    frames_per_second: float
    bytes_per_second: float
    mark: Mark
    mirror_connected: bool
    holds_seconds: float
    time_bytes: int
    disk_bytes: int
    repeats: int
    def __init__(self, name: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., frames: _Optional[int] = ..., sample_bytes: _Optional[int] = ..., frames_per_second: _Optional[float] = ..., bytes_per_second: _Optional[float] = ..., mark: _Optional[_Union[Mark, _Mapping]] = ..., mirror_connected: bool = ..., holds_seconds: _Optional[float] = ..., time_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., repeats: _Optional[int] = ...) -> None: ...

class ClientStatus(_message.Message):
    __slots__ = ("role", "address", "token_name", "since", "sources", "source_count", "lag_frames", "lag")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_NAME_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_COUNT_FIELD_NUMBER: _ClassVar[int]
    LAG_FRAMES_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    role: str
    address: str
    token_name: str
    since: int
    sources: _containers.RepeatedScalarFieldContainer[str]
    source_count: int
    lag_frames: int
    lag: int
    def __init__(self, role: _Optional[str] = ..., address: _Optional[str] = ..., token_name: _Optional[str] = ..., since: _Optional[int] = ..., sources: _Optional[_Iterable[str]] = ..., source_count: _Optional[int] = ..., lag_frames: _Optional[int] = ..., lag: _Optional[int] = ...) -> None: ...

class Payload(_message.Message):
    __slots__ = ("json", "data", "channel_map")
    JSON_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_MAP_FIELD_NUMBER: _ClassVar[int]
    json: str
    data: bytes
    channel_map: bytes
    def __init__(self, json: _Optional[str] = ..., data: _Optional[bytes] = ..., channel_map: _Optional[bytes] = ...) -> None: ...

class CallRequest(_message.Message):
    __slots__ = ("context", "payload", "timeout")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    context: str
    payload: Payload
    timeout: int
    def __init__(self, context: _Optional[str] = ..., payload: _Optional[_Union[Payload, _Mapping]] = ..., timeout: _Optional[int] = ...) -> None: ...

class CallReply(_message.Message):
    __slots__ = ("worker", "payload", "failure")
    WORKER_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    worker: str
    payload: Payload
    failure: Failure
    def __init__(self, worker: _Optional[str] = ..., payload: _Optional[_Union[Payload, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "text")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_FAILED: _ClassVar[Failure.Kind]
        KIND_NO_WORKER: _ClassVar[Failure.Kind]
        KIND_BUSY: _ClassVar[Failure.Kind]
        KIND_DECLINED: _ClassVar[Failure.Kind]
        KIND_DIED: _ClassVar[Failure.Kind]
        KIND_TIMEOUT: _ClassVar[Failure.Kind]
        KIND_INVALID_ARGUMENT: _ClassVar[Failure.Kind]
        KIND_NOT_FOUND: _ClassVar[Failure.Kind]
        KIND_DENIED: _ClassVar[Failure.Kind]
        KIND_OVERRUN: _ClassVar[Failure.Kind]
        KIND_DAMAGED: _ClassVar[Failure.Kind]
    KIND_FAILED: Failure.Kind
    KIND_NO_WORKER: Failure.Kind
    KIND_BUSY: Failure.Kind
    KIND_DECLINED: Failure.Kind
    KIND_DIED: Failure.Kind
    KIND_TIMEOUT: Failure.Kind
    KIND_INVALID_ARGUMENT: Failure.Kind
    KIND_NOT_FOUND: Failure.Kind
    KIND_DENIED: Failure.Kind
    KIND_OVERRUN: Failure.Kind
    KIND_DAMAGED: Failure.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    kind: Failure.Kind
    text: str
    def __init__(self, kind: _Optional[_Union[Failure.Kind, str]] = ..., text: _Optional[str] = ...) -> None: ...

class ListServicesRequest(_message.Message):
    __slots__ = ("patterns",)
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, patterns: _Optional[_Iterable[str]] = ...) -> None: ...

class ServiceInfo(_message.Message):
    __slots__ = ("offer", "workers", "waiting")
    OFFER_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    offer: Offer
    workers: _containers.RepeatedCompositeFieldContainer[WorkerInfo]
    waiting: int
    def __init__(self, offer: _Optional[_Union[Offer, _Mapping]] = ..., workers: _Optional[_Iterable[_Union[WorkerInfo, _Mapping]]] = ..., waiting: _Optional[int] = ...) -> None: ...

class WorkerInfo(_message.Message):
    __slots__ = ("address", "peer", "running", "concurrency", "answered", "leaving")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    address: str
    peer: str
    running: int
    concurrency: int
    answered: int
    leaving: bool
    def __init__(self, address: _Optional[str] = ..., peer: _Optional[str] = ..., running: _Optional[int] = ..., concurrency: _Optional[int] = ..., answered: _Optional[int] = ..., leaving: bool = ...) -> None: ...

class ServeRequest(_message.Message):
    __slots__ = ("offer", "result", "leave")
    OFFER_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    offer: Offer
    result: Result
    leave: Leave
    def __init__(self, offer: _Optional[_Union[Offer, _Mapping]] = ..., result: _Optional[_Union[Result, _Mapping]] = ..., leave: _Optional[_Union[Leave, _Mapping]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("context", "computes", "takes_calls", "concurrency", "patience", "description", "options")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    COMPUTES_FIELD_NUMBER: _ClassVar[int]
    TAKES_CALLS_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    context: str
    computes: bool
    takes_calls: bool
    concurrency: int
    patience: int
    description: str
    options: _containers.RepeatedCompositeFieldContainer[Option]
    def __init__(self, context: _Optional[str] = ..., computes: bool = ..., takes_calls: bool = ..., concurrency: _Optional[int] = ..., patience: _Optional[int] = ..., description: _Optional[str] = ..., options: _Optional[_Iterable[_Union[Option, _Mapping]]] = ...) -> None: ...

class Option(_message.Message):
    __slots__ = ("name", "type", "default_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    default_json: str
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., default_json: _Optional[str] = ...) -> None: ...

class Leave(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ServeReply(_message.Message):
    __slots__ = ("address", "job", "more", "cancel")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    address: str
    job: Job
    more: int
    cancel: int
    def __init__(self, address: _Optional[str] = ..., job: _Optional[_Union[Job, _Mapping]] = ..., more: _Optional[int] = ..., cancel: _Optional[int] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "ticket", "token_name", "peer", "call", "read")
    ID_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    TOKEN_NAME_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    id: int
    ticket: str
    token_name: str
    peer: str
    call: Payload
    read: Read
    def __init__(self, id: _Optional[int] = ..., ticket: _Optional[str] = ..., token_name: _Optional[str] = ..., peer: _Optional[str] = ..., call: _Optional[_Union[Payload, _Mapping]] = ..., read: _Optional[_Union[Read, _Mapping]] = ...) -> None: ...

class Read(_message.Message):
    __slots__ = ("channel", "input", "options", "start", "end", "single", "part_bytes", "settle", "hidden")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    SINGLE_FIELD_NUMBER: _ClassVar[int]
    PART_BYTES_FIELD_NUMBER: _ClassVar[int]
    SETTLE_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    channel: str
    input: str
    options: _containers.ScalarMap[str, str]
    start: int
    end: int
    single: bool
    part_bytes: int
    settle: bool
    hidden: bool
    def __init__(self, channel: _Optional[str] = ..., input: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., single: bool = ..., part_bytes: _Optional[int] = ..., settle: bool = ..., hidden: bool = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("job", "payload", "part", "failure")
    JOB_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    job: int
    payload: Payload
    part: Part
    failure: Failure
    def __init__(self, job: _Optional[int] = ..., payload: _Optional[_Union[Payload, _Mapping]] = ..., part: _Optional[_Union[Part, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("channel", "piece", "truncated", "continues")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    PIECE_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    CONTINUES_FIELD_NUMBER: _ClassVar[int]
    channel: Channel
    piece: Piece
    truncated: bool
    continues: bool
    def __init__(self, channel: _Optional[_Union[Channel, _Mapping]] = ..., piece: _Optional[_Union[Piece, _Mapping]] = ..., truncated: bool = ..., continues: bool = ...) -> None: ...

class JobOrder(_message.Message):
    __slots__ = ("task", "metadata", "channels", "start", "end")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    task: str
    metadata: _containers.ScalarMap[str, str]
    channels: _containers.RepeatedScalarFieldContainer[str]
    start: int
    end: int
    def __init__(self, task: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ..., channels: _Optional[_Iterable[str]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class JobId(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class JobInfo(_message.Message):
    __slots__ = ("id", "order", "state", "reason", "submitter", "trigger", "created", "started", "finished", "attempts", "agent", "exit_status", "history", "incomplete")
    ID_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    TRIGGER_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    EXIT_STATUS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    id: int
    order: JobOrder
    state: str
    reason: str
    submitter: str
    trigger: str
    created: int
    started: int
    finished: int
    attempts: int
    agent: str
    exit_status: int
    history: _containers.RepeatedCompositeFieldContainer[JobChange]
    incomplete: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[int] = ..., order: _Optional[_Union[JobOrder, _Mapping]] = ..., state: _Optional[str] = ..., reason: _Optional[str] = ..., submitter: _Optional[str] = ..., trigger: _Optional[str] = ..., created: _Optional[int] = ..., started: _Optional[int] = ..., finished: _Optional[int] = ..., attempts: _Optional[int] = ..., agent: _Optional[str] = ..., exit_status: _Optional[int] = ..., history: _Optional[_Iterable[_Union[JobChange, _Mapping]]] = ..., incomplete: _Optional[_Iterable[str]] = ...) -> None: ...

class JobChange(_message.Message):
    __slots__ = ("time", "state", "reason")
    TIME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    time: int
    state: str
    reason: str
    def __init__(self, time: _Optional[int] = ..., state: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("states", "task", "limit")
    STATES_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    states: _containers.RepeatedScalarFieldContainer[str]
    task: str
    limit: int
    def __init__(self, states: _Optional[_Iterable[str]] = ..., task: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class ListJobsReply(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[JobInfo]
    def __init__(self, jobs: _Optional[_Iterable[_Union[JobInfo, _Mapping]]] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ("id", "follow", "output", "attempt", "number")
    ID_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    id: int
    follow: bool
    output: bool
    attempt: int
    number: int
    def __init__(self, id: _Optional[int] = ..., follow: bool = ..., output: bool = ..., attempt: _Optional[int] = ..., number: _Optional[int] = ...) -> None: ...

class WatchJobReply(_message.Message):
    __slots__ = ("job", "output")
    JOB_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    job: JobInfo
    output: JobOutput
    def __init__(self, job: _Optional[_Union[JobInfo, _Mapping]] = ..., output: _Optional[_Union[JobOutput, _Mapping]] = ...) -> None: ...

class JobOutput(_message.Message):
    __slots__ = ("attempt", "number", "text")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    number: int
    text: str
    def __init__(self, attempt: _Optional[int] = ..., number: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class AgentsRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class AgentInfo(_message.Message):
    __slots__ = ("offer", "peer", "online", "heard", "free_resources", "jobs")
    OFFER_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    ONLINE_FIELD_NUMBER: _ClassVar[int]
    HEARD_FIELD_NUMBER: _ClassVar[int]
    FREE_RESOURCES_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    offer: AgentOffer
    peer: str
    online: bool
    heard: int
    free_resources: int
    jobs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, offer: _Optional[_Union[AgentOffer, _Mapping]] = ..., peer: _Optional[str] = ..., online: bool = ..., heard: _Optional[int] = ..., free_resources: _Optional[int] = ..., jobs: _Optional[_Iterable[int]] = ...) -> None: ...

class AgentRequest(_message.Message):
    __slots__ = ("offer", "output", "outcome")
    OFFER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    offer: AgentOffer
    output: AttemptOutput
    outcome: AttemptOutcome
    def __init__(self, offer: _Optional[_Union[AgentOffer, _Mapping]] = ..., output: _Optional[_Union[AttemptOutput, _Mapping]] = ..., outcome: _Optional[_Union[AttemptOutcome, _Mapping]] = ...) -> None: ...

class AgentOffer(_message.Message):
    __slots__ = ("id", "name", "resources", "schedule", "off_schedule", "leaving", "tasks", "held", "reloaded", "problem", "strict")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    OFF_SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    RELOADED_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    resources: int
    schedule: str
    off_schedule: bool
    leaving: bool
    tasks: _containers.RepeatedCompositeFieldContainer[TaskOffer]
    held: _containers.RepeatedCompositeFieldContainer[Attempt]
    reloaded: int
    problem: str
    strict: bool
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., resources: _Optional[int] = ..., schedule: _Optional[str] = ..., off_schedule: bool = ..., leaving: bool = ..., tasks: _Optional[_Iterable[_Union[TaskOffer, _Mapping]]] = ..., held: _Optional[_Iterable[_Union[Attempt, _Mapping]]] = ..., reloaded: _Optional[int] = ..., problem: _Optional[str] = ..., strict: bool = ...) -> None: ...

class TaskOffer(_message.Message):
    __slots__ = ("name", "resources", "max_instances", "schedule", "off_schedule", "retries", "backoff")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    MAX_INSTANCES_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    OFF_SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    BACKOFF_FIELD_NUMBER: _ClassVar[int]
    name: str
    resources: int
    max_instances: int
    schedule: str
    off_schedule: bool
    retries: int
    backoff: int
    def __init__(self, name: _Optional[str] = ..., resources: _Optional[int] = ..., max_instances: _Optional[int] = ..., schedule: _Optional[str] = ..., off_schedule: bool = ..., retries: _Optional[int] = ..., backoff: _Optional[int] = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("key", "job", "task", "resources")
    KEY_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    key: str
    job: int
    task: str
    resources: int
    def __init__(self, key: _Optional[str] = ..., job: _Optional[int] = ..., task: _Optional[str] = ..., resources: _Optional[int] = ...) -> None: ...

class AttemptOutput(_message.Message):
    __slots__ = ("key", "number", "text")
    KEY_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    key: str
    number: int
    text: str
    def __init__(self, key: _Optional[str] = ..., number: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class AttemptOutcome(_message.Message):
    __slots__ = ("key", "kind", "reason", "exit_status")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_FAILED: _ClassVar[AttemptOutcome.Kind]
        KIND_HOPELESS: _ClassVar[AttemptOutcome.Kind]
        KIND_COMPLETED: _ClassVar[AttemptOutcome.Kind]
        KIND_SKIPPED: _ClassVar[AttemptOutcome.Kind]
        KIND_RETURNED: _ClassVar[AttemptOutcome.Kind]
        KIND_INTERRUPTED: _ClassVar[AttemptOutcome.Kind]
    KIND_FAILED: AttemptOutcome.Kind
    KIND_HOPELESS: AttemptOutcome.Kind
    KIND_COMPLETED: AttemptOutcome.Kind
    KIND_SKIPPED: AttemptOutcome.Kind
    KIND_RETURNED: AttemptOutcome.Kind
    KIND_INTERRUPTED: AttemptOutcome.Kind
    KEY_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    EXIT_STATUS_FIELD_NUMBER: _ClassVar[int]
    key: str
    kind: AttemptOutcome.Kind
    reason: str
    exit_status: int
    def __init__(self, key: _Optional[str] = ..., kind: _Optional[_Union[AttemptOutcome.Kind, str]] = ..., reason: _Optional[str] = ..., exit_status: _Optional[int] = ...) -> None: ...

class AgentReply(_message.Message):
    __slots__ = ("welcome", "assignment", "stop", "settled", "reload")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    RELOAD_FIELD_NUMBER: _ClassVar[int]
    welcome: int
    assignment: Assignment
    stop: str
    settled: str
    reload: int
    def __init__(self, welcome: _Optional[int] = ..., assignment: _Optional[_Union[Assignment, _Mapping]] = ..., stop: _Optional[str] = ..., settled: _Optional[str] = ..., reload: _Optional[int] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("attempt", "job", "ring_ids")
    class RingIdsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    RING_IDS_FIELD_NUMBER: _ClassVar[int]
    attempt: Attempt
    job: JobInfo
    ring_ids: _containers.ScalarMap[str, str]
    def __init__(self, attempt: _Optional[_Union[Attempt, _Mapping]] = ..., job: _Optional[_Union[JobInfo, _Mapping]] = ..., ring_ids: _Optional[_Mapping[str, str]] = ...) -> None: ...
