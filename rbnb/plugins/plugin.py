"""The public `Plugin` class: a worker that serves a context on the bus, and reconnects."""

import inspect
import math
import threading
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

from rbnb.client import exit_hooks
from rbnb.client.connection import Connection, reconnect_backoff
from rbnb.client.thread_waits import wait_until
from rbnb.model.errors import Error, InvalidArgument, Unavailable, no_answer
from rbnb.model.limits import to_size
from rbnb.model.names import context_name
from rbnb.model.times import FOREVER, DurationLike, to_duration, to_timeout
from rbnb.plugins.handler_api import Call, FetchBudget, PluginResources
from rbnb.plugins.invocation import Handlers, log
from rbnb.plugins.options import Options, parameters_of
from rbnb.plugins.session import HandlerThreads, PluginSession
from rbnb.system.context_manager import ClosedOnExit
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import MAX_CONCURRENCY
from rbnb.wire.endpoint import HasAddress, TLSLike, resolve

# How long `close` waits for handlers that have not noticed that they are cancelled.
_LAST_WAIT_SECONDS = 5.0
_MAX_DESCRIPTION = 200
# By default, gRPC would read many MiB ahead for each of hundreds of suspended reads.
_FETCH_OPTIONS = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1 << 20)]


class Plugin(ClosedOnExit):
    """A worker that computes channels or answers calls, under a name on the server's bus.

    It serves from the moment that it is made, in threads of its own.

    Any number of plugins, on any machines, can serve one name. They share its load. A handler
    declines by raising `NoResponse`, and any other exception reaches the sender as an error.

    Parameters
    ----------
    name : str
        The context. A plugin that computes channels cannot have the name of a source.
    handler : function, optional
        Computes the channels "name/…". It takes a `Request`, and returns or yields
        `(times, values)` or a `Series`. Its further parameters are the plugin's options. It must
        have no effects: if a worker dies, another repeats its read. Generators take turns at each
        `yield`, so they must share no state.
    server : str or Server, optional
        By default `$RBNB_SERVER`, or else 127.0.0.1:3333. For a cluster, several with commas.
    on_call : function, optional
        Answers `Sink.call`. It takes a `Call`, and returns a JSON value, bytes or a `ChannelMap`.
    concurrency : int
        How many handlers may run at once, each in a thread.
    patience : duration, optional
        How long `handler` may go without fetching or yielding, before its reader gets `NoResponse`.
    max_bytes : int or str
        The most that its handlers may hold from `fetch` together. A sample's time counts 8 bytes.
    token : str, optional
        For a server that has tokens. By default `$RBNB_TOKEN`.
    tls : bool, path or TLS, optional
        Encrypt, trusting the public authorities (True) or this PEM file. By default `$RBNB_TLS`.
    timeout : duration, optional
        How long connecting may take. Later it reconnects by itself, for as long as that takes.
    """

    def __init__(
        self,
        name: str,
        handler: Callable[..., Any] | None = None,
        server: str | HasAddress | None = None,
        *,
        on_call: Callable[[Call], Any] | None = None,
        concurrency: int = 1,
        patience: DurationLike | None = 60,
        max_bytes: int | str = "1GiB",
        token: str | None = None,
        tls: TLSLike = None,
        timeout: DurationLike | None = 30,
    ) -> None:
        self._name = name = context_name(name)
        options = None if handler is None else Options(name, handler)
        handlers = Handlers(name, handler, options, on_call)
        offer = _offer(handlers, concurrency, patience)
        endpoint, seconds = resolve(server, token, tls), to_timeout(timeout)
        # Fetches have a connection of their own, so that a large one delays no work item or cancel.
        self._connection = Connection(endpoint)
        self._fetch_connection = Connection(endpoint, _FETCH_OPTIONS, beside=self._connection)
        slots = threading.Semaphore(offer.concurrency)
        budget = FetchBudget(to_size(max_bytes, "max_bytes"))
        resources = PluginResources(self._fetch_connection, slots, budget)
        self._threads = HandlerThreads()
        self._new_session = partial(PluginSession, offer, handlers, resources, self._threads)
        self._session = self._new_session()
        self._changed = threading.Condition()
        self._address: str | None = None
        self._failure: Error | None = None  # why it is not connected
        self._joined = self._closing = self._ended = False
        threading.Thread(target=self._run, name="rbnb-plugin", daemon=True).start()
        try:
            if not self._wait(lambda: self._joined or self._ended, seconds):
                raise no_answer(endpoint.address)
            if self._failure and not self._joined:
                raise self._failure
        except BaseException:
            self._disconnect()
            raise
        exit_hooks.close_at_exit(self)

    @property
    def name(self) -> str:
        return self._name

    @property
    def address(self) -> str | None:
        """The worker's address, ".BUS.WORKER", for `Sink.call`.

        It is None while the plugin is disconnected, and new after each reconnect.
        """
        return self._address

    @property
    def connected(self) -> bool:
        return self._address is not None

    def serve_forever(self) -> None:
        """Block until another thread closes the plugin, or until Ctrl-C."""
        self._wait(lambda: self._ended, math.inf)

    def close(self, timeout: DurationLike | None = None) -> None:
        """Finish the requests and calls under way, and take no more. Cancel them at `timeout`."""
        seconds = to_timeout(timeout)
        with self._changed:
            self._closing = True
            self._session.leave()
            connected = self.connected
        # A handler cannot wait for its own work item to finish.
        if self._threads.is_current_thread:
            return
        try:
            finished = not connected or self._wait(lambda: self._ended, seconds)
        finally:
            self._disconnect()
            exit_hooks.forget(self)
        self._wait(lambda: self._ended, _LAST_WAIT_SECONDS)
        self._threads.finish(_LAST_WAIT_SECONDS * finished)

    def __repr__(self) -> str:
        state = self._address or ("closed" if self._closing else "reconnecting")
        return f"<Plugin {self._name!r} at {self._connection.address}, {state}>"

    def _run(self) -> None:
        """Run one session after another, until the plugin is closed.

        If the first session never gets on the bus, there is no retry: the constructor raises its
        error.
        """
        backoff = reconnect_backoff()
        while True:
            try:
                self._session.run(self._connection, self._on_joined)
                failure: Error = Unavailable("the server ended the call")
            except Error as error:
                failure = error
            except Exception as error:  # as when no thread can be started
                log.exception("plugin %r failed", self._name)
                failure = Error(f"the plugin failed: {error!r}")
            with self._changed:
                if self._address:
                    backoff.reset()
                delay = backoff.next_delay()
                if self._joined and not self._closing and str(failure) != str(self._failure):
                    log.warning(
                        "plugin %r is off the bus, and tries again: %s", self._name, failure
                    )
                self._address, self._failure = None, failure
                if not self._joined or wait_until(self._changed, lambda: self._closing, delay):
                    self._ended = True
                    self._changed.notify_all()
                    break
                self._session = self._new_session()
        self._disconnect()

    def _on_joined(self, address: str) -> None:
        with self._changed:
            if self._joined:
                log.warning("plugin %r is back on the bus, as %s", self._name, address)
            self._address, self._failure, self._joined = address, None, True
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], object], seconds: float) -> bool:
        with self._changed:
            return wait_until(self._changed, ready, seconds)

    def _disconnect(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._connection.close()
        self._fetch_connection.close()

    def _disown(self) -> None:
        """Make `close` do nothing in a forked child.

        The child has none of the plugin's threads, and the connection belongs to its parent.
        """
        self.close = lambda timeout=None: None  # type: ignore[method-assign]


def _offer(handlers: Handlers, concurrency: object, patience: DurationLike | None) -> pb.Offer:
    """Check a plugin's arguments, and return the message with which it joins the bus."""
    context, compute, options, on_call = handlers
    if compute is None and on_call is None:
        raise InvalidArgument(f"plugin {context!r} needs a handler, or on_call=, or both")
    if on_call is not None:
        parameters_of(on_call)
    if not isinstance(concurrency, Integral) or not 1 <= int(concurrency) <= MAX_CONCURRENCY:
        raise InvalidArgument(f"concurrency {concurrency!r} is not from 1 to {MAX_CONCURRENCY:,}")
    length = FOREVER if patience is None else to_duration(patience, "patience")
    if not length:
        raise InvalidArgument("patience must be above 0, or None for no limit")
    described = compute or on_call
    while isinstance(described, partial):
        described = described.func
    return pb.Offer(
        context=context,
        computes=compute is not None,
        takes_calls=on_call is not None,
        concurrency=int(concurrency),
        patience=length % FOREVER,  # the proto's 0 means no limit
        description=(inspect.getdoc(described) or "").partition("\n")[0][:_MAX_DESCRIPTION],
        options=options.encoded() if options else [],
    )
