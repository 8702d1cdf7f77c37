"""A transform as the handler of a plugin."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import MIN_TIME, as_datetime64, format_time, to_time
from rbnb.plugins.builtin.transform import ChannelProcessor, Transform, lead_in
from rbnb.plugins.handler_api import Request, must_settle


def handler_for(kind: type[Transform]) -> Callable[..., Iterator[Series]]:
    """Its options and its description are those of the class."""

    def handler(request: Request, **options: Any) -> Iterator[Series]:
        return _uniform(_computed(kind(**options), request))

    first = inspect.Parameter("request", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [first, *inspect.signature(kind).parameters.values()]
    handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    handler.__doc__ = kind.__doc__
    return handler


def _computed(transform: Transform, request: Request) -> Iterator[Series]:
    if not must_settle(request):
        yield from _through(transform, request)
        return
    time = to_time(request.start)
    lead = time - lead_in(transform, request.fetch_chunks, time, resuming=False)
    # The samples of a computed input lie anew in each window, which may then be one short.
    for start in (time - lead, max(time - 2 * lead, MIN_TIME)):
        count = 0
        for series in _through(transform, request, start=as_datetime64(start), end=request.end):
            count += len(series)
            yield series
        if count or not lead:
            return


def _through(transform: Transform, request: Request, **window: Any) -> Iterator[Series]:
    flow = ChannelProcessor(transform, request.input)
    for series in request.fetch_chunks(**window):
        yield from flow.feed(series)
    yield from flow.finish()


def _uniform(made: Iterator[Series]) -> Iterator[Series]:
    """An answer has one description, so its bins cannot change their width."""
    first = None
    for series in made:
        first = first or channel_of(series)
        if len(series) and series.attributes != first.attributes:
            when = format_time(timing_of(series).first)
            raise InvalidArgument(
                f"the rate of {series.name!r} changes before {when}, and with it the meaning of"
                " the result: ask for each part, or resample first"
            )
        yield series
