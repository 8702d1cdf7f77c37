"""Finds out which of a request's channels are computed, and fixes the window of each.

A computed channel has no history of its own. So its window is that of the stored channel at the end
of its name or, if there is none, is measured from now. The window is fixed once, here, so that it
is the same for every plugin in a chain, and for every worker that tries again.
"""

import re
import time
from typing import NamedTuple

from rbnb.model.errors import InvalidArgument, NoPlugin, NotFound, hint_of, with_hint
from rbnb.model.names import source_of
from rbnb.model.patterns import Pattern, Selection
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.window import ChannelHistory, Span, Window
from rbnb.server.bus.registry import Registry
from rbnb.server.hub import Hub
from rbnb.store import (
    ChannelView,
    Coverage,
    Snapshot,
    Spans,
    check_found,
    coverage_of,
    no_channel,
    select_channels,
    spans_of,
    whole_until,
)
from rbnb.wire import rbnb_pb2 as pb

MAX_COMPUTED = 100  # computed channels in one call
MAX_CHAIN = 8  # plugins that feed one another, for one channel

_OPEN_END = MAX_TIME - 1  # the `high` of a window whose `end` is the latest possible time
_OPTION = re.compile(r"(\w+)=(.*)")
# The references of windows that can end at a channel's newest sample.
_TO_THE_NEWEST = ("newest", "aligned", "after", "modified")


class ComputedChannel(NamedTuple):
    """One computed channel of a request, with its window fixed."""

    context: str  # the plugin to ask
    read: pb.Read  # the request for its worker
    span: Span  # the part of the plugin's answer that is kept
    to_now: bool  # the window ends at the present, which moves on while the plugin works
    coverage: Coverage | None  # what the window covers of its stored input
    optional: bool  # found by a wildcard, so it is left out if the plugin declines it

    @property
    def name(self) -> str:
        return self.read.channel


class _Chain(NamedTuple):
    """A computed channel's pattern, split into its plugins and the stored channels behind them.

    For `spectrum/size=256/filter/lab/*`, the prefix is `spectrum/size=256/filter/`, the inner
    prefix is `filter/`, and `stored` selects `lab/*`.
    """

    prefix: str
    options: dict[str, str]  # of its first plugin
    inner: str  # the prefix without the first plugin
    stored: Selection

    @property
    def pattern(self) -> Pattern:
        return self.stored.patterns[0]


class _Present(NamedTuple):
    """Stands in for the history of a computed channel that has no stored channel behind it."""

    newest: int
    dropped_times: tuple[()] = ()

    def first_from(self, time: int) -> int:
        return time

    def last_until(self, time: int) -> int:
        return time


class RequestPlan:
    """Splits a request's selection into stored channels and computed ones.

    `stored` selects the stored channels that are asked for, and `inputs` every stored channel that
    the answer depends on. A plan is created on the event loop, and its methods may run in any
    thread.
    """

    def __init__(self, registry: Registry, hub: Hub, selection: Selection) -> None:
        self._selection, self._former = selection, registry.former
        computed = [each for each in selection.patterns if registry.computes(each.source)]
        _check_count(len(computed))
        self._chains = [_parse_chain(registry, each.text, selection) for each in computed]
        self.stored: Selection | None = selection
        self.inputs = selection
        if computed:
            texts = [each.text for each in selection.patterns if each not in computed]
            self.stored = Selection(texts, selection.visible) if texts else None
            texts += [chain.pattern.text for chain in self._chains]
            self.inputs = Selection(texts, selection.visible)
            hub.check_cost(self.inputs)

    @property
    def computes(self) -> bool:
        return bool(self._chains)

    def fix(self, snapshot: Snapshot, window: Window) -> tuple[Spans, list[ComputedChannel]]:
        """Apply the window. Return the stored channels' spans, and the computed channels."""
        views = select_channels(snapshot, self.stored) if self.stored else {}
        if self.stored:
            self._check_plugins(snapshot, self.stored)
            check_found(snapshot, self.stored, views)
        found = self._inputs(snapshot)
        inputs = {name: view for name, (_, view) in found.items() if view}
        spans = spans_of(views | inputs, window)
        computed = [
            _computed(name, chain, window, *spans.pop(name, (None, None)))
            for name, (chain, _) in found.items()
        ]
        return spans, computed

    def newest(self, snapshot: Snapshot) -> list[tuple[ComputedChannel, ChannelView | None]]:
        """Return a read of each computed channel's newest sample, with its input's view."""
        window = Window("newest")
        return [
            (_computed(name, chain, window, view, None), view)
            for name, (chain, view) in self._inputs(snapshot).items()
        ]

    def rank(self, name: str) -> int:
        """Return a channel's place in the order of replies: its first matching pattern's index.

        With no computed channels this is always 0, since the store's order is right already.
        """
        source, _, rest = name.partition("/")
        return self._selection.ranks(source, [rest])[rest] if self._chains else 0

    def _inputs(self, snapshot: Snapshot) -> dict[str, tuple[_Chain, ChannelView | None]]:
        """Map each computed channel's name to its chain, and its stored input if it has one."""
        found: dict[str, tuple[_Chain, ChannelView | None]] = {}
        # Exact names come last, so that a wildcard that also matches cannot make them optional.
        for chain in sorted(self._chains, key=lambda chain: chain.pattern.exact):
            if chain.pattern.exact:
                found[chain.prefix + chain.pattern.text] = chain, None
            for name, view in select_channels(snapshot, chain.stored).items():
                found[chain.prefix + name] = chain, view
            _check_count(len(found))
        return found

    def _check_plugins(self, snapshot: Snapshot, stored: Selection) -> None:
        """Raise `NoPlugin` for a name that seems to be computed by a missing plugin."""
        for pattern in stored.patterns:
            first, name = pattern.source, pattern.text
            if first is None or first in snapshot.rings:
                continue
            looks_computed = pattern.exact and _ends_in_channel(snapshot, stored, name)
            if looks_computed or first in self._former:
                cause = f"no channel {name!r}: {first!r} is no source, and no worker computes it"
                raise with_hint(NoPlugin(cause), hint_of(no_channel(snapshot, stored, name)))


def _ends_in_channel(snapshot: Snapshot, selection: Selection, name: str) -> bool:
    """Whether the name, without some of its first levels, is a visible stored channel."""
    while name := name.partition("/")[2]:
        source, _, rest = name.partition("/")
        if source in snapshot.rings and rest in snapshot.rings[source].catalog.channels:
            return selection.visible(source)
    return False


def _parse_chain(registry: Registry, text: str, selection: Selection) -> _Chain:
    """Split a pattern into its leading plugins, each with its options, and the stored channels."""
    levels, stages = text.split("/"), list[list[str]]()
    while levels and registry.computes(levels[0]) and selection.visible(levels[0]):
        stages.append([levels.pop(0)])
        while levels and _OPTION.fullmatch(levels[0]):
            stages[-1].append(levels.pop(0))
    if not levels:
        raise NotFound(f"no channel {text!r}: a plugin needs an input, as in '{text}/SOURCE/NAME'")
    if len(stages) > MAX_CHAIN:
        raise InvalidArgument(f"a chain can have {MAX_CHAIN} plugins, and {text!r} has more")
    prefix, inner = (
        "".join(f"{level}/" for stage in some for level in stage) for some in (stages, stages[1:])
    )
    if "*" in prefix or "?" in prefix:
        raise InvalidArgument(f"an option in {text!r} has a wildcard")
    options = dict(level.split("=", 1) for level in stages[0][1:])
    if len(options) < len(stages[0]) - 1:
        raise InvalidArgument(f"an option in {text!r} is given twice")
    # A plugin may give its own meaning to an input of one level, as in "noise/white".
    stored = Selection("/".join(levels), selection.visible, bare_sources=False)
    return _Chain(prefix, options, inner, stored)


def _computed(
    name: str, chain: _Chain, window: Window, view: ChannelView | None, span: Span | None
) -> ComputedChannel:
    """Build one computed channel's read from the window, and the view and span of its input."""
    history: ChannelHistory = view or _Present(time.time_ns())
    span = span or window.span(history)
    coverage = coverage_of(view, span) if view else None
    to_newest = window.reference in _TO_THE_NEWEST and span.high == history.newest
    # The input's last sample lasts for one period, in which a faster output has more samples.
    reaches_end = not span.single and (to_newest or span.high >= _OPEN_END)
    until = whole_until(view) if view and reaches_end else None
    if until is not None and to_newest:
        span = span._replace(high=until)
    start, end, single = _bounds(history, span, until)
    if window.reference == "next" and window.start is not None:
        span = span._replace(low=max(span.low, window.start + 1))
    read = pb.Read(
        channel=name,
        input=chain.inner + name.removeprefix(chain.prefix),
        options=chain.options,
        start=start,
        end=end,
        single=single,
        hidden=window.hidden,
    )
    context, optional = source_of(name), not chain.pattern.exact
    return ComputedChannel(context, read, span, to_newest and not view, coverage, optional)


def _bounds(history: ChannelHistory, span: Span, until: int | None) -> tuple[int, int, bool]:
    """Return the start and the end to ask the plugin for, and whether one sample is wanted.

    An open start becomes the input's oldest time. An open end becomes `until`, the time just
    before the input's next sample is due, or else the input's newest time.
    """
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
