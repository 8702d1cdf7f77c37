"""Which of a request's channels are computed, and the window of each.

A computed channel has no history of its own. So its window is that of the stored channel at the end
of its name or, with none, is measured from now. It is fixed here, once, so that every plugin in a
chain, and every worker that tries again, has the same.
"""

import re
import time
from typing import NamedTuple

from rbnb.model.errors import InvalidArgument, NoPlugin, NotFound
from rbnb.model.names import source_of
from rbnb.model.patterns import Pattern, Selection
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.window import ChannelHistory, Span, Window
from rbnb.server.bus.registry import Registry
from rbnb.server.hub import Hub
from rbnb.store.query.overview import Coverage, coverage_of
from rbnb.store.query.request import (
    Spans,
    check_found,
    no_channel,
    select_channels,
    spans_of,
    whole_until,
)
from rbnb.store.ring.view import ChannelView
from rbnb.store.store import Snapshot
from rbnb.wire import rbnb_pb2 as pb

MAX_COMPUTED = 100
MAX_CHAIN = 8

_OPEN_END = MAX_TIME - 1  # that of a window whose `end` is the last time there is
_OPTION = re.compile(r"(\w+)=(.*)")
_TO_THE_NEWEST = ("newest", "aligned", "after", "modified")


class ComputedChannel(NamedTuple):
    context: str
    read: pb.Read
    span: Span  # what is kept of the answer
    to_now: bool  # its newest is the present, which moves on while its handler works
    reach: Coverage | None  # of its input
    optional: bool  # a wildcard has found it, and passes over it if it is declined

    @property
    def name(self) -> str:
        return self.read.channel


class _Chain(NamedTuple):
    """`spectrum/size=256/filter/lab/*` has the chain `spectrum/size=256/filter/`."""

    chain: str
    options: dict[str, str]  # of its first plugin
    inner: str  # the chain after that one
    stored: Selection

    @property
    def pattern(self) -> Pattern:
        return self.stored.patterns[0]


class _Present(NamedTuple):
    """The history of a channel that is made from no stored one."""

    newest: int
    dropped: None = None

    def first_from(self, time: int) -> int:
        return time

    def last_until(self, time: int) -> int:
        return time


class RequestPlan:
    """Made on the event loop. Its methods may run in any thread.

    `inputs` selects every stored channel that the answer depends on.
    """

    def __init__(self, registry: Registry, hub: Hub, selection: Selection) -> None:
        self._selection, self._former = selection, registry.former
        computed = [each for each in selection.patterns if registry.computes(each.source)]
        _check_count(len(computed))
        self._routes = [_route(registry, each.text, selection) for each in computed]
        self.stored: Selection | None = selection
        self.inputs = selection
        if computed:
            texts = [each.text for each in selection.patterns if each not in computed]
            self.stored = Selection(texts, selection.visible) if texts else None
            texts += [route.pattern.text for route in self._routes]
            self.inputs = Selection(texts, selection.visible)
            hub.check_cost(self.inputs)

    @property
    def computes(self) -> bool:
        return bool(self._routes)

    def fix(self, snapshot: Snapshot, window: Window) -> tuple[Spans, list[ComputedChannel]]:
        views = select_channels(snapshot, self.stored) if self.stored else {}
        if self.stored:
            self._check_plugins(snapshot, self.stored)
            check_found(snapshot, self.stored, views)
        found = self._inputs(snapshot)
        inputs = {name: view for name, (_, view) in found.items() if view}
        spans = spans_of(views | inputs, window)
        computed = [
            _computed(name, route, window, *spans.pop(name, (None, None)))
            for name, (route, _) in found.items()
        ]
        return spans, computed

    def newest(self, snapshot: Snapshot) -> list[tuple[ComputedChannel, ChannelView | None]]:
        """Each computed channel's newest sample, with the stored channel behind it."""
        window = Window("newest")
        return [
            (_computed(name, route, window, view, None), view)
            for name, (route, view) in self._inputs(snapshot).items()
        ]

    def rank(self, name: str) -> int:
        """The place of the first pattern that matches it."""
        source, _, rest = name.partition("/")
        return self._selection.ranks(source, [rest])[rest] if self._routes else 0

    def _inputs(self, snapshot: Snapshot) -> dict[str, tuple[_Chain, ChannelView | None]]:
        found: dict[str, tuple[_Chain, ChannelView | None]] = {}
        # The exact names last, so that no wildcard makes one of them optional.
        for route in sorted(self._routes, key=lambda route: route.pattern.exact):
            if route.pattern.exact:
                found[route.chain + route.pattern.text] = route, None
            for name, view in select_channels(snapshot, route.stored).items():
                found[route.chain + name] = route, view
            _check_count(len(found))
        return found

    def _check_plugins(self, snapshot: Snapshot, stored: Selection) -> None:
        """Where a name looks like that of a computed channel, say that its plugin is missing."""
        for pattern in stored.patterns:
            first, name = pattern.source, pattern.text
            if first is None or first in snapshot.rings:
                continue
            if first in self._former or (
                pattern.exact and _ends_in_channel(snapshot, stored, name)
            ):
                _, _, hint = str(no_channel(snapshot, stored, name)).partition(repr(name))
                raise NoPlugin(
                    f"no channel {name!r}: {first!r} is no source, and no worker computes it{hint}"
                )


def _ends_in_channel(snapshot: Snapshot, selection: Selection, name: str) -> bool:
    while name := name.partition("/")[2]:
        source, _, rest = name.partition("/")
        if source in snapshot.rings and rest in snapshot.rings[source].catalog.channels:
            return selection.visible(source)
    return False


def _route(registry: Registry, text: str, selection: Selection) -> _Chain:
    levels, stages = text.split("/"), list[list[str]]()
    while levels and registry.computes(levels[0]) and selection.visible(levels[0]):
        stages.append([levels.pop(0)])
        while levels and _OPTION.fullmatch(levels[0]):
            stages[-1].append(levels.pop(0))
    if not levels:
        raise NotFound(f"no channel {text!r}: a plugin needs an input, as in '{text}/SOURCE/NAME'")
    if len(stages) > MAX_CHAIN:
        raise InvalidArgument(f"a chain can have {MAX_CHAIN} plugins, and {text!r} has more")
    chain, inner = (
        "".join(f"{level}/" for stage in some for level in stage) for some in (stages, stages[1:])
    )
    if "*" in chain or "?" in chain:
        raise InvalidArgument(f"an option in {text!r} has a wildcard")
    options = dict(level.split("=", 1) for level in stages[0][1:])
    if len(options) < len(stages[0]) - 1:
        raise InvalidArgument(f"an option in {text!r} is given twice")
    return _Chain(chain, options, inner, Selection("/".join(levels), selection.visible))


def _computed(
    name: str, route: _Chain, window: Window, view: ChannelView | None, span: Span | None
) -> ComputedChannel:
    history: ChannelHistory = view or _Present(time.time_ns())
    span = span or window.span(history)
    reach = coverage_of(view, span) if view else None
    to_newest = window.reference in _TO_THE_NEWEST and span.high == history.newest
    # The input's last sample lasts a period, in which a faster output has more.
    reaches_end = not span.single and (to_newest or span.high >= _OPEN_END)
    until = whole_until(view) if view and reaches_end else None
    if until is not None and to_newest:
        span = span._replace(high=until)
    start, end, single = _bounds(history, span, until)
    if window.reference == "next" and window.start is not None:
        span = span._replace(low=max(span.low, window.start + 1))
    read = pb.Read(
        channel=name,
        input=route.inner + name.removeprefix(route.chain),
        options=route.options,
        start=start,
        end=end,
        single=single,
    )
    context, optional = source_of(name), not route.pattern.exact
    return ComputedChannel(context, read, span, to_newest and not view, reach, optional)


def _bounds(history: ChannelHistory, span: Span, until: int | None) -> tuple[int, int, bool]:
    """An open end becomes that of the history. Also gives whether one sample is wanted."""
    newest = time.time_ns() if history.newest is None else history.newest
    nothing = newest, newest, False
    if span.low > span.high or span.high < MIN_TIME:
        return nothing
    if span.single:
        last = history.last_until(min(span.high, MAX_TIME - 1))
        return nothing if last is None or last < span.low else (last, last + 1, True)
    start = span.low if span.low > MIN_TIME else history.first_from(MIN_TIME)
    end = span.high + 1 if span.high < _OPEN_END else min((until or newest) + 1, MAX_TIME)
    return nothing if start is None or start >= end else (start, end, False)


def _check_count(count: int) -> None:
    if count > MAX_COMPUTED:
        raise InvalidArgument(
            f"a call can have {MAX_COMPUTED} computed channels, and this has more;"
            " ask for them in parts"
        )
