"""The route /metrics: the server's status for Prometheus, as far as the token may read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rbnb.model.times import SECOND
from rbnb.web.web_client import Authenticated
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import replies_of

router = APIRouter()


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(client: Authenticated) -> Response:
    """The server's status, in the text format of Prometheus."""
    (status,) = await replies_of(client, "GetStatus", pb.StatusRequest())
    sources = await replies_of(client, "ListSources", pb.ListSourcesRequest())
    text = await client.work(lambda: generate_latest(_Collector(status, sources)))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


class _Collector(NamedTuple):
    """Presents one status and one listing of sources as Prometheus metrics."""

    status: pb.Status
    sources: Sequence[pb.SourceInfo]

    def collect(self) -> Iterator[Metric]:
        status, sources = self
        lag = max((client.lag for client in status.clients), default=0)
        for name, text, value in (
            ("start_time_seconds", "When the server started.", status.started / SECOND),
            ("problems", "What needs attention, as `rbnb status` lists it.", len(status.problems)),
            ("archive_bytes", "The part of the archive that holds data.", status.used_bytes),
            ("archive_room_bytes", "Room before frames are refused.", status.room_bytes),
            ("cache_bytes", "The memory of all caches.", status.cache_bytes),
            ("cache_budget_bytes", "The most that the caches may take.", status.memory_bytes),
            ("sink_lag_seconds", "How far the slowest sink is behind.", lag / SECOND),
        ):
            yield GaugeMetricFamily(f"rbnb_{name}", text, value)

        clients = GaugeMetricFamily("rbnb_clients", "Connected streams.", labels=["role"])
        roles = Counter(client.role for client in status.clients)
        for role in ("source", "subscriber", "monitor"):
            clients.add_metric([role], roles[role])
        yield clients

        received = CounterMetricFamily("rbnb_frames", "Frames stored so far.", labels=["source"])
        repeats = CounterMetricFamily(
            "rbnb_repeats", "Samples passed over as repeats so far.", labels=["source"]
        )
        frames, nbytes, disk, newest, connected = (
            GaugeMetricFamily(f"rbnb_ring_{name}", text, labels=["source"])
            for name, text in (
                ("frames", "Frames that the ring holds."),
                ("bytes", "The size of their samples."),
                ("disk_bytes", "About what the ring takes on disk, after compression."),
                ("newest_time_seconds", "The time of the newest sample."),
                ("connected", "1 while a source is connected."),
            )
        )
        for each in sources:
            received.add_metric([each.name], each.next_frame)
            frames.add_metric([each.name], each.next_frame - each.first_frame)
            nbytes.add_metric([each.name], each.sample_bytes)
            disk.add_metric([each.name], each.disk_bytes)
            repeats.add_metric([each.name], each.repeats)
            connected.add_metric([each.name], bool(each.writer))
            if each.HasField("newest"):
                newest.add_metric([each.name], each.newest / SECOND)
        yield from (received, repeats, frames, nbytes, disk, newest, connected)
