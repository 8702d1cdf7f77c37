"""Stored data keeps opening. Never change or remove a specimen that has been released."""

import gzip
import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import rbnb
from rbnb.model.channel import NUMBER_DTYPES, STRING_DTYPES
from rbnb.model.jobs import as_json
from rbnb.store.archive import FORMAT_VERSION
from rbnb.store.checking import check_archive
from tests.buckets import check_overview
from tests.conftest import Restartable
from tests.oracle import nanoseconds
from tests.processes import until
from tests.store.archives import records
from tools.specimen import sample_bytes, write_specimen

ARCHIVES = Path(__file__).with_name("archives")


@pytest.fixture(params=[*sorted(each.name for each in ARCHIVES.iterdir()), "written now"])
def specimen(request, tmp_path):
    if request.param != "written now":
        return ARCHIVES / request.param
    write_specimen(tmp_path / "specimen")
    return tmp_path / "specimen"


@pytest.fixture
def contents(specimen):
    return json.loads((specimen / "contents.json").read_text())


@pytest.fixture
def server(specimen, contents, tmp_path):
    (tmp_path / "data.mdb").write_bytes(gzip.decompress((specimen / "data.mdb.gz").read_bytes()))
    server = Restartable(tmp_path, config=contents.get("config"))
    yield server
    server.stop()


def test_the_current_format_has_a_specimen_with_every_type():
    path = ARCHIVES / f"v{FORMAT_VERSION.decode()}" / "contents.json"
    held = {each["dtype"] for each in json.loads(path.read_text())["samples"]}
    assert held == {*NUMBER_DTYPES, *STRING_DTYPES}


@pytest.mark.parametrize("specimen", ["v1"], indirect=True)
def test_it_has_deleted_blocks_sealed_ones_and_a_tail(server):
    server.stop()
    copies = [value for key, value in records(server).items() if key.startswith(b"H")]
    heads = [json.loads(each[4 : len(each) // 2]) for each in copies]
    assert any(0 < head["floor"] < head["first"] < head["tail"] < head["end"] for head in heads)


def test_a_subscriber_gets_every_frame(contents, sink):
    found = []
    with sink.subscribe("**", start="oldest") as stream:
        while len(found) < len(contents["samples"]):
            frame = stream.get(timeout=30)
            found += [
                {
                    "channel": name,
                    "frame": frame.frames.start,
                    "dtype": str(series.dtype),
                    "shape": list(series.values.shape[1:]),
                    "rate": str(Fraction(series.runs[0].rate)) if series.runs else None,
                    "times": nanoseconds(series),
                    "hex": [sample_bytes(value).hex() for value in series.values],
                }
                for name, series in frame.items()
            ]
    assert sorted(found, key=str) == sorted(contents["samples"], key=str)


@pytest.mark.filterwarnings("ignore::rbnb.DataWarning")
def test_a_request_finds_every_sample_by_its_time(contents, sink):
    for each in contents["samples"]:
        name, first, last = each["channel"], each["times"][0], each["times"][-1]
        start, end = np.array([first, last + 1], "datetime64[ns]")
        series = sink.request(name, start=start, end=end)[name]
        assert [sample_bytes(value).hex() for value in series.values] == [
            value
            for other in contents["samples"]
            for time, value in zip(other["times"], other["hex"], strict=True)
            if other["channel"] == name and first <= time <= last
        ]


@pytest.mark.filterwarnings("ignore::rbnb.DataWarning")
def test_overviews_are_right_with_whatever_summaries_it_has(sink):
    check_overview(sink, "timings/*", 5, last=math.inf)


def test_rings_keep_their_ids_numbers_limits_and_metadata(contents, server, sink):
    assert {each.name for each in sink.sources()} == set(contents["rings"])
    for name, ring in contents["rings"].items():
        (info,) = sink.sources(name)
        assert (info.ring_id, info.frames) == (ring["id"], range(*ring["frames"]))
        assert {limit: getattr(info, limit) for limit in ring["limits"]} == ring["limits"]
        (channel,) = sink.channels(f"{name}/described")
        assert (channel.dtype, channel.shape) == ("int8", (2,))
        assert {key: getattr(channel, key) for key in contents["metadata"]} == contents["metadata"]
    server.stop()
    assert check_archive(server.data).problems == []


def test_frames_keep_the_times_of_their_arrival(contents, server):
    earliest, latest = contents["arrivals"]
    with server._server._hub.store.snapshot() as snapshot:
        for name, ring in contents["rings"].items():
            arrivals = [snapshot.view(name).arrival(frame) for frame in range(*ring["frames"])]
            assert [earliest, *arrivals, latest] == sorted([earliest, *arrivals, latest])


def test_sources_go_on_writing(contents, server, sink):
    before = sink.request("types/int8", last=math.inf)["types/int8"].values.tolist()
    for name in contents["rings"]:
        with rbnb.Source(name, server) as source:
            source.flush({"int8": 7})
    server.restart()
    assert sink.request("types/int8", last=math.inf)["types/int8"].values.tolist() == [*before, 7]
    server.stop()
    assert check_archive(server.data).problems == []


@pytest.mark.parametrize("specimen", ["v1-jobs", "written now"], indirect=True)
def test_jobs_keep_their_states_and_output_and_triggers_their_places(contents, server):
    def stored(job):
        return {**job, "reason": None} if job["state"] == "waiting" else job

    def made_since(jobs):
        return [job for job in jobs.list(task="event") if job.id > kept[-1]["id"]]

    with rbnb.Jobs(server) as jobs:
        kept = [stored(as_json(job)) for job in jobs.list() if job.task != "later"]
        assert kept == [stored(job) for job in contents["jobs"]]
        assert {job: jobs.log(int(job)) for job in contents["logs"]} == contents["logs"]
        with rbnb.Source("types", server) as source:
            source.flush({"int8": 7})
        until(lambda: len(made_since(jobs)) >= 2)
        new = made_since(jobs)
    assert sorted(job.trigger for job in new) == ["each", "gone"]
    assert new[0].id > kept[-1]["id"] + 1  # that of a removed job
