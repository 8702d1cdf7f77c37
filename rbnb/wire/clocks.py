"""Encoding and decoding of what a server and a source report to each other about their clocks."""

from typing import Any

from rbnb.model.clocks import ClockDisagreement, ServerClock
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.wire import rbnb_pb2 as pb


def clock_fields(clock: ServerClock) -> dict[str, Any]:
    """Return the server's clock as keyword arguments for an `Opened` or a `Status` message."""
    return {
        "server_time": clock.time,
        "latest_arrival": clock.latest_arrival,
        "unsynchronised": clock.unsynchronised,
        "stepped": clock.stepped,
    }


def decode_clock(message: pb.Opened | pb.Status) -> ServerClock:
    return ServerClock(
        message.server_time, message.latest_arrival, message.unsynchronised, message.stepped
    )


def encode_disagreement(found: ClockDisagreement | None) -> pb.ClockReport:
    if found is None:
        return pb.ClockReport()
    return pb.ClockReport(
        ahead=min(max(found.ahead, MIN_TIME), MAX_TIME),
        server_unset=found.server_unset,
        stamps_by_server=found.stamps_by_server,
    )


def decode_disagreement(report: pb.ClockReport) -> ClockDisagreement | None:
    if not report.ahead:
        return None
    return ClockDisagreement(report.ahead, report.server_unset, report.stamps_by_server)
