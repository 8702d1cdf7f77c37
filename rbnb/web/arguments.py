"""Declares and checks the routes' query arguments. The descriptions appear in /openapi.json."""

import re
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from rbnb.model.errors import InvalidArgument
from rbnb.model.jobs import STATES, check_state, task_name
from rbnb.model.limits import LimitsRequest
from rbnb.model.overview import MAX_POINTS
from rbnb.model.patterns import Selection
from rbnb.model.time_arguments import moment
from rbnb.model.times import as_datetime64, to_duration, to_time
from rbnb.model.window import Window
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_window

# In a URL, the + of a time zone is decoded as a space. This finds such a space.
_LOST_PLUS = re.compile(r"(?<=\d:\d\d)((?:[.,]\d+)?) (?=\d\d(:?\d\d)?$)")
_A_TIME = "ISO 8601 with a zone, or seconds since 1970"
_A_DURATION = "seconds, text such as `500ms` or `2h`, or `inf`"


def _time(text: str) -> Any:
    if text in ("oldest", "newest"):
        raise InvalidArgument(f"{text!r} is no time: use reference={text}")
    return as_datetime64(to_time(moment(_LOST_PLUS.sub(r"\1+", text))))


def _start(text: str) -> Any:
    return text if text in ("now", "oldest") else _time(text)


def _duration(text: str) -> str:
    to_duration(text, "the value")
    return text


def _frames(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


Time = Annotated[str, AfterValidator(_time)]
Duration = Annotated[str, AfterValidator(_duration)]
Frames = Annotated[str, AfterValidator(_frames)]


# The base of each route's arguments.
class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")  # or a misspelt bound would be ignored

    ticket: str | None = Field(None, description="Instead of the token, from `POST /api/ticket`.")


class ListArguments(Arguments):
    pattern: list[str] = Field(["**"], description="Names or patterns, as many as you like.")


class ReadArguments(Arguments):
    channel: list[str] = Field([], description="Further names or patterns.")
    start: Time | None = Field(None, description=f"The window's first moment: {_A_TIME}.")
    end: Time | None = Field(None, description="The moment after its last.")
    duration: Duration | None = Field(None, description=f"Its length: {_A_DURATION}.")
    last: Duration | None = Field(None, description="This long, back from each channel's newest.")
    reference: str | None = Field(
        None,
        description="What the window is measured from: `absolute`, `newest`, `oldest`, `aligned`,"
        " `after`, `modified`, `next` or `previous`.",
    )
    offset: Duration = Field("0", description="How far from the newest or the oldest sample.")
    hidden: bool = Field(False, description="Include the samples that are hidden.")
    wait: Duration = Field("0", description="Wait up to this long for the window to fill.")
    timeout: Duration | None = Field(None, description="Give up if the answer has not begun.")
    points: int | None = Field(
        None, ge=1, le=MAX_POINTS, description="Give an overview of at most so many buckets."
    )
    format: Literal["json", "csv", "npy", "wav"] = "json"
    gaps: Literal["refuse", "close"] = Field("refuse", description="WAV cannot show gaps.")

    def request(self) -> pb.WindowRequest:
        bounds = {"start", "end", "duration", "last", "reference", "offset", "hidden"}
        window = Window.parse(**{name: getattr(self, name) for name in bounds})
        return encode_window(window, Selection(self.channel).texts, to_duration(self.wait))


class WriteArguments(Arguments):
    cache: Frames | None = Field(None, description="Frames to keep in memory.")
    archive: Frames | None = Field(None, description="Frames to keep on disk, or `all`.")
    max_bytes: str | None = Field(None, description="Bytes of samples to keep, such as `20GB`.")
    max_age: Duration | None = Field(None, description="How long to keep frames, such as `24h`.")
    allow_future: bool = Field(False, description="Accept times over an hour ahead.")
    late: Literal["merge", "replace"] = Field(
        "merge", description="`replace` hides what the channels hold at the frames' times."
    )
    backfill: bool = Field(
        False, description="Monitors and triggers pass over the frames, which all need a `time`."
    )

    def limits(self) -> LimitsRequest:
        return LimitsRequest.parse(self.cache, self.archive, self.max_bytes, self.max_age)


NoArguments = Annotated[Arguments, Query()]


class JobListArguments(Arguments):
    state: list[Annotated[str, AfterValidator(check_state)]] = Field(
        [], description=f"Only jobs in these states: any of {', '.join(STATES)}."
    )
    task: Annotated[str, AfterValidator(task_name)] | None = Field(
        None, description="Only jobs of this task."
    )
    limit: int | None = Field(None, ge=1, lt=2**32, description="Only so many of the newest.")


class SubscribeArguments(Arguments):
    channel: list[str]
    start: Annotated[str, AfterValidator(_start)] | None = None
    last: Duration | None = None
    after: str | None = None


class MonitorArguments(Arguments):
    channel: list[str]
    max_lag: Duration = "0.25"
    paced: bool = False
