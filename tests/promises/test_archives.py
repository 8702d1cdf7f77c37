"""Stored data keeps opening. Never change or remove a specimen that has been released."""

import gzip
import json
import math
import zlib
from fractions import Fraction
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rbnb
from rbnb.model.channel import NUMBER_DTYPES, STRING_DTYPES
from rbnb.model.jobs import as_json
from rbnb.store.archive import FORMAT_VERSION
from rbnb.store.checking import check_archive
from rbnb.store.compaction import compression
from tests.buckets import check_overview
from tests.conftest import Restartable
from tests.doc_examples import archive_reader
from tests.oracle import nanoseconds
from tests.processes import WINDOWS, until
from tests.store.archives import compact, records
from tools.specimen import sample_bytes, write_specimen

pytestmark = pytest.mark.filterwarnings("ignore::rbnb.DataWarning")

ARCHIVES = Path(__file__).with_name("archives")
SINCE_V2 = pytest.mark.parametrize("specimen", ["v2", "written now"], indirect=True)


@pytest.fixture(scope="module")
def written_now(tmp_path_factory):
    if WINDOWS:
        pytest.skip("writing a specimen takes an agent, which needs POSIX")
    write_specimen(target := tmp_path_factory.mktemp("written") / "specimen")
    return target


@pytest.fixture(params=[*sorted(each.name for each in ARCHIVES.iterdir()), "written now"])
def specimen(request):
    is_new = request.param == "written now"
    return request.getfixturevalue("written_now") if is_new else ARCHIVES / request.param


@pytest.fixture
def contents(specimen):
    return json.loads((specimen / "contents.json").read_text())


@pytest.fixture
def folder(specimen, tmp_path):
    (tmp_path / "data.mdb").write_bytes(gzip.decompress((specimen / "data.mdb.gz").read_bytes()))
    return tmp_path


@pytest.fixture
def server(folder, contents):
    server = Restartable(folder, config=contents.get("config"), compress=False)
    yield server
    server.stop()


@pytest.fixture(params=["as it is", "compacted"])
def any_sink(request, folder, contents, monkeypatch):
    """A sink on the specimen, before or after a server has done all its background work."""
    is_compacted = request.param == "compacted"
    monkeypatch.setattr(compression, "_WORTHWHILE", math.inf)  # the blocks are tiny
    server = Restartable(folder, config=contents.get("config"), compress=is_compacted)
    if is_compacted:
        compact(server)
        server.restart()
    with rbnb.Sink(server) as sink:
        yield sink
    server.stop()
    assert check_archive(folder).problems == []


def sent(contents):
    """Return each sample as its channel, time, frame, value in hex, and whether it is hidden."""
    return [
        (each["channel"], time, each["frame"], value, place in each.get("hidden", ()))
        for each in contents["samples"]
        for place, (time, value) in enumerate(zip(each["times"], each["hex"], strict=True))
    ]


def between(sink, name, first, last, **more):
    start, end = np.array([first, last + 1], "datetime64[ns]")
    return sink.request(name, start=start, end=end, **more)[name]


def blocks_of(archive, name):
    """Return a ring's head, its keys' number, and the header and the body of each of its blocks."""
    reader = archive_reader()
    heads = {key[1:]: reader.undoubled(key, v) for key, v in archive.items() if key[:1] == b"H"}
    (number,) = (number for number, head in heads.items() if head["name"] == name)
    blocks = []
    for first in (key for key in archive if key[:5] == b"B" + number and len(key) == 13):
        record = b"".join(part for key, part in archive.items() if key.startswith(first))
        end = 12 + int.from_bytes(record[:4], "little")
        blocks.append((reader.described(zlib.decompress(record[12:end]))[0], record[end:]))
    return heads[number], number, blocks


def test_the_current_format_has_a_specimen_with_every_type():
    path = ARCHIVES / f"v{FORMAT_VERSION.decode()}" / "contents.json"
    held = {each["dtype"] for each in json.loads(path.read_text())["samples"]}
    assert held == {*NUMBER_DTYPES, *STRING_DTYPES}


@pytest.mark.parametrize("specimen", ["v1", "v2", "written now"], indirect=True)
def test_it_has_deleted_blocks_sealed_ones_and_a_tail(server):
    server.stop()
    copies = [value for key, value in records(server).items() if key.startswith(b"H")]
    heads = [json.loads(each[4 : len(each) // 2]) for each in copies]
    assert any(0 < head["floor"] < head["first"] < head["tail"] < head["end"] for head in heads)


@SINCE_V2
def test_it_has_every_type_raw_and_with_each_of_its_codecs(folder):
    archive, found = records(SimpleNamespace(data=folder)), {}
    for header, body in blocks_of(archive, "types")[2] + blocks_of(archive, "packed")[2]:
        sizes = [size for track in header["tracks"] for size in track["sizes"]]
        sections = iter(archive_reader().split(body, sizes))
        for track in header["tracks"]:
            next(sections)
            for names, dtype, _ in track["columns"]:
                own = [next(sections) for _ in (names if "packed" in header else [0])]
                codecs = [each[0] for each in own] if "packed" in header else ["raw"]
                found.setdefault(dtype, set()).update(codecs)
    in_bytes = {"bool", "int8", "uint8", *STRING_DTYPES}
    assert found == {
        dtype: {"raw", 0, 2} if dtype in in_bytes else {"raw", 0, 1, 3}
        for dtype in (*NUMBER_DTYPES, *STRING_DTYPES)
    }
    assert any(not header["tracks"] for header, _ in blocks_of(archive, "packed")[2])


@SINCE_V2
def test_it_has_late_frames_and_corrections_in_every_form(folder, contents):
    head, number, blocks = blocks_of(archive := records(SimpleNamespace(data=folder)), "renamed")
    forms = {}
    for header, _ in blocks:
        form = (
            "packed" if "packed" in header else "raw" if header["first"] < head["tail"] else "tail"
        )
        columns = (column for track in header["tracks"] for column in track["columns"])
        forms.setdefault(form, set()).update(name for names, _, _ in columns for name in names)
    late = {"*force", "*note", "*tmep", "*wave", "*junk"}
    assert forms["packed"] >= late and forms["raw"] >= late and forms["tail"] >= {"*force", "*note"}
    assert {name.partition("?")[0] for name in forms["raw"] if "?" in name} >= {"tmep", "*junk"}
    assert {key[:1] for key in archive if key[1:5] == number} >= {*map(str.encode, "BCEHILMRVX")}
    assert head.keys() >= {"spans", "corrections", "repeats", "late_times", "saved_bytes"}
    assert (head["former_names"], head["floor"] > 0) == (["late"], True)
    extents = archive_reader().undoubled(b"E" + number, archive[b"E" + number])
    assert extents["late"] and extents["live"] and 4 in map(len, extents["dropped"].values())
    copy = b"E" + blocks_of(archive, "copy")[1]
    assert archive_reader().undoubled(copy, archive[copy])["provenance"]["x"][1] == 3
    flags = {("late" in each, "backfill" in each) for each in contents["samples"]}
    assert len(flags) == 4


def test_the_reader_on_the_format_page_reads_it(contents, folder):
    dtypes = {each["channel"]: each["dtype"] for each in contents["samples"]}

    def in_hex(name, value):
        is_string = dtypes[name] in STRING_DTYPES
        return sample_bytes(value if is_string else np.array(value, dtypes[name])).hex()

    found = [
        (name, time, frame, in_hex(name, value), hidden)
        for name, frame, time, value, hidden in archive_reader().read_archive(folder)
        if not name.startswith("_")
    ]
    assert sorted(found) == sorted(sent(contents))


def test_a_subscriber_gets_every_frame(contents, any_sink):
    found = []
    with any_sink.subscribe("**", start="oldest") as stream:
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
                    "late": frame.late,
                    "backfill": frame.backfill,
                    "unit": series.unit,
                }
                for name, series in frame.items()
            ]
    defaults = {"late": False, "backfill": False, "unit": None}
    expected = [defaults | each for each in contents["samples"]]
    for each in expected:
        each.pop("hidden", None)  # a subscriber gets those samples too
    place = itemgetter("channel", "frame")
    assert sorted(found, key=place) == sorted(expected, key=place)


def test_a_request_finds_every_sample_by_its_time(contents, any_sink):
    in_order = sorted(sent(contents), key=itemgetter(1, 2))
    for each in contents["samples"]:
        name, first, last = each["channel"], each["times"][0], each["times"][-1]
        held = [sample for sample in in_order if sample[0] == name and first <= sample[1] <= last]
        for hidden in {False, any(sample[4] for sample in held)}:
            series = between(any_sink, name, first, last, hidden=hidden)
            values = [sample_bytes(value).hex() for value in series.values]
            assert [*zip(nanoseconds(series), values, strict=True)] == [
                (time, value) for _, time, _, value, is_hidden in held if hidden or not is_hidden
            ]
            assert series.unit == each.get("unit")


def test_overviews_are_right_with_whatever_summaries_it_has(contents, any_sink):
    check_overview(any_sink, "timings/*", 5, last=math.inf)
    if "renamed" in contents["rings"]:
        for points, hidden in (5, False), (5, True), (2000, False):
            check_overview(any_sink, "renamed/*", points, last=math.inf, hidden=hidden)


@SINCE_V2
def test_windows_know_what_has_expired(contents, sink):
    for name, times in contents["expired"]:
        assert between(sink, name, times[-1], times[-1]).truncated
    gone = {
        time for name, times in contents["expired"] for time in times if name == "renamed/force"
    }
    held = {time for name, time, *_ in sent(contents) if name == "renamed/force"}
    among = [time for time in held - gone if min(gone) < time < max(gone)]
    assert among and not any(between(sink, "renamed/force", t, t).truncated for t in among)


@SINCE_V2
def test_corrections_are_listed_and_can_be_undone(contents, server, sink):
    assert [each.name for each in sink.channels("renamed/*") if each.samples] == sorted(
        {each["channel"] for each in contents["samples"] if each["channel"].startswith("renamed/")}
    )
    assert sink.channels("renamed/force")[0].units == ["V", "kN"]
    assert sink.request("renamed/force", last=math.inf)["renamed/force"].unit is None
    with rbnb.Admin(server) as admin:
        spans, expected = admin.hidden("renamed"), contents["rings"]["renamed"]["spans"]
        for span, each in zip(spans, expected, strict=True):
            assert sorted(span.channels) == sorted(f"renamed/{name}" for name in each["channels"])
            assert (span.start.item(), span.end.item()) == (each["start"], each["end"])
            assert (span.id, span.reason) == (each.get("id", span.id), each["reason"])
            admin.unhide(span.id)
    shown = sink.request("renamed/*", last=math.inf)
    held = [each for each in sent(contents) if each[0].startswith("renamed/")]
    assert sum(map(len, shown.values())) == len(held) > sum(not each[4] for each in held)


def test_rings_keep_their_ids_numbers_limits_and_metadata(contents, server, sink):
    assert {each.name for each in sink.sources()} == set(contents["rings"])
    for name, ring in contents["rings"].items():
        (info,) = sink.sources(name)
        assert (info.ring_id, info.frames) == (ring["id"], range(*ring["frames"]))
        assert {limit: getattr(info, limit) for limit in ring["limits"]} == ring["limits"]
        assert info.repeats == ring.get("repeats", 0)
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
        with rbnb.Source(name, server, takeover=name == "copy") as source:
            source.flush({"int8": 7})
    server.restart()
    assert sink.request("types/int8", last=math.inf)["types/int8"].values.tolist() == [*before, 7]
    server.stop()
    assert check_archive(server.data).problems == []


@pytest.mark.parametrize("specimen", ["v1-jobs", "v2", "written now"], indirect=True)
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
