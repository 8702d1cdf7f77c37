"""Makes a built-in transform the handler of a plugin, which computes windows on request."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, timing_of, whole_channel_of
from rbnb.model.times import MIN_TIME, as_datetime64, format_time, to_time
from rbnb.plugins.builtin.transform import ChannelProcessor, Transform, lead_in
from rbnb.plugins.handler_api import Request, must_settle


def handler_for(kind: type[Transform]) -> Callable[..., Iterator[Series]]:
    """Return a handler for a transform. It takes its options and description from the class."""

    def handler(request: Request, **options: Any) -> Iterator[Series]:
        return _with_constant_attributes(_compute(kind(**options), request))

    first = inspect.Parameter("request", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [first, *inspect.signature(kind).parameters.values()]
    handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    handler.__doc__ = kind.__doc__
    return handler


def _compute(transform: Transform, request: Request) -> Iterator[Series]:
    """Yield the output for a request.

    If the request asks for a settled result, the input is read from a lead-in before the window, so
    that a filter's start-up transient is over when the window begins.
    """
    if not must_settle(request):
        yield from _output_of(transform, request)
        return
    time = to_time(request.start)
    lead = time - lead_in(transform, request.fetch_chunks, time, resuming=False)
    # If the input is itself computed, its sample times depend on the window that is asked for, so
    # the lead-in may be one sample short. If there is no output, try twice the lead-in.
    for start in (time - lead, max(time - 2 * lead, MIN_TIME)):
        count = 0
        for series in _output_of(transform, request, start=as_datetime64(start), end=request.end):
            count += len(series)
            yield series
        if count or not lead:
            return


def _output_of(transform: Transform, request: Request, **window: Any) -> Iterator[Series]:
    processor = ChannelProcessor(transform, request.input)
    for series in request.fetch_chunks(**window):
        yield from processor.feed(series)
    yield from processor.finish()


def _with_constant_attributes(made: Iterator[Series]) -> Iterator[Series]:
    """Pass the output on, and raise if its attributes change, such as the width of its bins.

    An answer is described once, before its first samples, when no later rate is known.
    """
    first = None
    for series in made:
        first = first or whole_channel_of(series)
        if len(series) and whole_channel_of(series).attributes != first.attributes:
            when = format_time(timing_of(series).first)
            raise InvalidArgument(
                f"the rate of {series.name!r} changes before {when}, and with it the meaning of"
                " the result: ask for each part, or resample first"
            )
        yield series
