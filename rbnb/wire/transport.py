"""What both ends of a gRPC connection agree on: timeouts, options, and errors as status codes.

It also turns gRPC's connection failures into messages that tell a user what to do.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import grpc

from rbnb.model import errors
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import error_of, kind_of

# The largest frame, with room for its names and metadata.
MAX_MESSAGE_BYTES = 80 << 20

# A writer's claim on its ring lasts this long after its last message.
LEASE_SECONDS = 10.0

# A worker that has sent nothing for this long counts as dead. Its handler may hold the GIL a while.
WORKER_SILENCE_SECONDS = 20.0

# Each RPC by its name, which no two services share.
METHODS = {
    method.name: method
    for service in pb.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}

# How long a ping may go unanswered before the connection counts as dead. A client notices before
# its `close` would time out. The server waits much longer, because on a slow network the answer to
# its ping queues behind the data.
CLIENT_PING_SECONDS = 15
CLUSTER_PING_SECONDS = 3  # shorter, since there is another server to try
_SERVER_PING_SECONDS = 600
# The server's timeout for a handshake, which equals that of a gRPC client.
HANDSHAKE_SECONDS = 20


def longer_ping(seconds: int) -> int:
    """Return the next, longer ping timeout.

    A ping queues behind a large frame, so a slow connection can look dead when it is not.
    """
    return min(4 * seconds, _SERVER_PING_SECONDS)


def path_of(method: str) -> str:
    """Return the gRPC path of a method, such as "/rbnb.v1.Rings/Write"."""
    return f"/{METHODS[method].containing_service.full_name}/{method}"


def _options(ping_seconds: int) -> list[tuple[str, int]]:
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.keepalive_time_ms", 1000 * min(ping_seconds, 10)),
        ("grpc.keepalive_timeout_ms", 1000 * ping_seconds),
        ("grpc.http2.ping_timeout_ms", 1000 * ping_seconds),
        ("grpc.http2.max_pings_without_data", 0),
    ]


def server_options(connections: int) -> list[tuple[str, int]]:
    return [
        *_options(_SERVER_PING_SECONDS),
        ("grpc.so_reuseport", 0),  # otherwise a second server could silently share the port
        ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
        ("grpc.max_allowed_incoming_connections", connections),
        ("grpc.server_handshake_timeout_ms", 1000 * HANDSHAKE_SECONDS),
        # Otherwise a client that vanished between two calls would keep its connection for ever.
        ("grpc.keepalive_permit_without_calls", 1),
    ]


def client_options(address: str, ping_seconds: int) -> list[tuple[str, int | str]]:
    return [
        *_options(ping_seconds),
        ("grpc.default_authority", address),  # the name that the server's certificate must have
        ("grpc.enable_http_proxy", 0),  # $http_proxy would capture even loopback
        ("grpc.enable_retries", 0),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1_000),
        # A new client must not inherit another's backoff, and fail against a server that is up.
        ("grpc.use_local_subchannel_pool", 1),
    ]


_ERRORS: dict[grpc.StatusCode, type[errors.Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidArgument,
    grpc.StatusCode.NOT_FOUND: errors.NotFound,
    grpc.StatusCode.ALREADY_EXISTS: errors.SourceBusy,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.StorageFull,
    grpc.StatusCode.OUT_OF_RANGE: errors.Overrun,
    grpc.StatusCode.DATA_LOSS: errors.Damaged,
    grpc.StatusCode.PERMISSION_DENIED: errors.Denied,
    grpc.StatusCode.UNAUTHENTICATED: errors.Denied,
    grpc.StatusCode.UNAVAILABLE: errors.Unavailable,
    grpc.StatusCode.ABORTED: errors.Error,
}

# These trailers mark an UNAVAILABLE status as sent by the server, and not due to a lost connection.
_UNAVAILABLE_TRAILERS = {"rbnb-busy": errors.Busy, "rbnb-unreachable": errors.Unreachable}
_PLUGIN = "rbnb-plugin"
# The trailer that says at which character of a status's text the error's hint begins.
# Only rbnb's own clients read it, so it is no part of the public protocol.
_HINT_AT = "rbnb-hint-at"
# The metadata that carries a work item's ticket, with which a plugin worker reads channels with the
# rights of the work item's sender.
TICKET_KEY = "rbnb-job"

# Phrases in gRPC's text for a failed handshake, and the explanation that the user gets for each.
_TLS_FAILURES = {
    "certificate_verify_failed": "its certificate has expired, or is not from an authority that"
    " this client trusts: name the authority's file with {tls}",
    "verification check failed": "its certificate is not for that name or address",
    "not in peer certificate": "its certificate is not for that name or address",
    "wrong_version_number": "it does not use TLS",
}
# Phrases in gRPC's text that show that the server closed the connection.
_HUNG_UP = "socket closed", "reset by peer", "handshake", "end of tcp stream", "broken pipe", "tsi"

# A status travels in a header, where gRPC allows 8 KiB and a character can take twelve bytes.
_MAX_STATUS_TEXT = 600


def to_status(error: errors.Error) -> tuple[grpc.StatusCode, str, list[tuple[str, str]]]:
    """Return the gRPC status code, text and trailing metadata for an error."""
    code = next(code for code, kind in _ERRORS.items() if isinstance(error, kind))
    trailers = [
        (key, "1") for key, kind in _UNAVAILABLE_TRAILERS.items() if isinstance(error, kind)
    ]
    if isinstance(error, errors.NoResponse | errors.PluginError):
        trailers = [(_PLUGIN, pb.Failure.Kind.Name(kind_of(error)))]
        if code != grpc.StatusCode.NOT_FOUND:
            code = grpc.StatusCode.FAILED_PRECONDITION
    if errors.hint_of(error):
        trailers.append((_HINT_AT, str(len(errors.cause_of(error)))))
    return code, str(error)[:_MAX_STATUS_TEXT], trailers


def error_of_status(
    code: grpc.StatusCode, text: str, trailers: Mapping[str, str]
) -> errors.Error | None:
    """Rebuild the error that a server sent. Return None if the status means a lost connection."""
    for key in _UNAVAILABLE_TRAILERS.keys() & trailers.keys():
        return _UNAVAILABLE_TRAILERS[key](text)
    if _PLUGIN in trailers:
        kinds: dict[str, Any] = dict(pb.Failure.Kind.items())
        return error_of(kinds.get(trailers[_PLUGIN], pb.Failure.KIND_FAILED), text, is_read=True)
    kind = _ERRORS.get(code, errors.Unavailable)
    if kind is errors.Unavailable:
        return None
    at = trailers.get(_HINT_AT, "")
    split = int(at) if at.isdecimal() else len(text)
    return errors.with_hint(kind(text[:split]), text[split:])


class SettingHints(NamedTuple):
    """Phrases for error messages, which say where this kind of user sets the token and TLS."""

    token: str
    tls: str
    elsewhere: str = ""  # what to do if no server answers


CLIENT_HINTS = SettingHints(
    "--token, token= or $RBNB_TOKEN",
    "--tls, tls= or $RBNB_TLS",
    ": start one with `rbnb serve`, or name another with --server, server= or $RBNB_SERVER",
)
CLUSTER_CLIENT_HINTS = CLIENT_HINTS._replace(elsewhere=", one of the addresses given")
CONFIG_TABLE_HINTS = SettingHints("`token` in its table", "`tls` in its table")


def to_error(
    failure: grpc.RpcError, address: str, *, tls: bool, hints: SettingHints
) -> errors.Error:
    """Convert a failed gRPC call into the rbnb error to raise."""
    code, text = failure.code(), failure.details() or ""
    if error := error_of_status(code, text, dict(failure.trailing_metadata() or ())):
        return error
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return errors.no_answer(address)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return errors.Unavailable(f"the server at {address} does not speak the protocol rbnb.v1")
    # gRPC's own text would not help a user, so it is replaced.
    return errors.Unavailable(_unreachable(text.lower(), address, tls, hints))


def _unreachable(details: str, address: str, tls: bool, hints: SettingHints) -> str:
    """Explain why a connection failed, judging by gRPC's text in `details`."""
    for sign, cause in _TLS_FAILURES.items():
        if sign in details:
            return f"TLS to the server at {address} failed, since {cause.format(tls=hints.tls)}"
    # A server that wants TLS, or a certificate, just hangs up.
    if "failed to connect" in details and any(sign in details for sign in _HUNG_UP):
        need = (
            "a client certificate from its authority, or may not use TLS"
            if tls
            else f"TLS: give {hints.tls}"
        )
        unless = "unless it has too many connections"
        return f"the server at {address} hung up; {unless}, it may need {need}"
    return f"no rbnb server answers at {address}{hints.elsewhere}"
