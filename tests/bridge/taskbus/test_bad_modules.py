"""A module's bad packets get a clear report, with no deadlock and no good packet lost."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.bridge.output import packets as packet_output
from rbnb.bridge.output import ring_writer
from rbnb.bridge.taskbus.packets import PacketParser, pack
from tests.bridge.programs import KEEP, T0, fill, module, program, values
from tests.tokens import secret, tokens

CLAIM = "packet('out', b'')[:12] + struct.pack('<I', {})"


@pytest.mark.parametrize(
    ("bad", "report", "after"),
    [
        ("b'hello, world'", "wrong magic at byte 20, b'hello, world", [b"next"]),
        (f"{CLAIM.format(2)} + b'12345678'", "wrong length", [b"12", b"next"]),
        (CLAIM.format(2**32 - 1), "claims a length of 4,294,967,295", [b"next"]),
        (CLAIM.format(1000), "at byte 20, is truncated", []),
        ("packet(99, b'stray')", "unknown subject 99", [b"next"]),
        ("packet(0, b'stray')", "unknown subject 0", [b"next"]),
    ],
    ids=["magic", "short length", "huge length", "truncated", "subject", "subject 0"],
)
def test_bad_output(bridge, sink, bad, report, after):
    path = module("bad", f"write(packet('out', b'good') + {bad} + packet('out', b'next'))", [])
    assert report in bridge(f"module {path} --out out=a/b").error
    assert values(sink, "a/b") == [b"good", *after]


PACKETS = st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(0, 9), st.binary(max_size=30)))


@given(PACKETS, st.text("<Z~x", max_size=20), st.integers(0, 9), st.integers(1, 60))
def test_packets_survive_any_cuts_and_junk_between_them(packets, junk, place, size):
    parts, complaints = [pack(*each) for each in packets], []
    parts.insert(place, junk.encode())
    data, parser = b"".join(parts), PacketParser(complaints.append)
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    assert [each for piece in pieces for each in parser.feed(piece)] == packets
    parser.end()
    assert len(complaints) == bool(junk)


def test_many_faults_are_counted_and_not_listed(bridge):
    path = module("bad", "write(packet(99, b'') * 5000)", [])
    *first, total = bridge(f"module {path} --out out=a/b").err.splitlines()
    assert len(first) == 3 and "5,000 packets of unknown subjects in all" in total


def test_paths_are_limited(bridge, sink, monkeypatch):
    monkeypatch.setattr(packet_output, "MAX_PATHS", 2)
    path = module("bad", "for path in range(3): send('out', b'', path)", [])
    assert "path 2 is lost" in bridge(f"module {path} --out out=a/b").error
    assert [each.name for each in sink.channels("a/**")] == ["a/b", "a/b/1"]


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_a_program_that_never_reads(bridge, source, size):
    fill(source, "x", [bytes(size)] * 3)
    result = bridge("sink --from lab/x --start oldest --patience 0.2s", "sleep", "99")
    assert result.status == 1 and "it has read nothing for 0.2 s" in result.err


def test_a_program_that_writes_before_it_reads(bridge, source, sink):
    fill(source, "x", [bytes(2_000_000)] * 2)
    eager = program("eager", "write(bytes(4_000_000)); write(read())")
    assert bridge("filter --from lab/x --to out/y --dtype blob --start oldest", eager).status == 0
    assert sum(map(len, values(sink, "out/y"))) == 8_000_000


@pytest.mark.parametrize("end", ["\\n", ""])
def test_a_flood_of_stderr_is_cut_but_its_end_is_shown(bridge, sink, end):
    code = f"os.write(2, b'spam{end}' * 5_000_000); send('out', b'good'); sys.exit('\\nthe cause')"
    result = bridge(f"module {module('flood', code, [])} --out out=a/b")
    assert "bytes of stderr are left out" in result.err and len(result.err) < 2_000_000
    assert (result.status, result.err.splitlines()[-1]) == (1, "    the cause")
    assert values(sink, "a/b") == [b"good"]


@pytest.mark.parametrize(
    ("setting", "means"), [("", "terminated"), ("signal.signal(15, signal.SIG_IGN)", "killed")]
)
def test_a_module_that_ignores_quit(bridge, source, sink, setting, means):
    fill(source, "x", [b"good"])
    path = module("deaf", f"{setting}\nfor _, _, data in packets(): send('out', data)\nread()")
    result = bridge(f"module {path} --in in=lab/x --out out=a/b --start oldest --grace 0.2s")
    assert result.status == 0 and result.err.endswith(f"`grace`, so it was {means}\n")
    assert values(sink, "a/b") == [b"good"]


def test_a_module_that_owes_answers_gets_longer_and_then_has_failed(bridge, source, sink):
    fill(source, "x", [b"a", b"b"])
    code = "first, _ = packets(); time.sleep(0.3); send('out', first[2]); time.sleep(999)"
    options = "--in in=lab/x --out out=a/b --start oldest --grace 0.2s"
    result = bridge(f"module {module('slow', code)} {options}")
    assert result.status == 1 and "it has not answered all its input" in result.err
    assert values(sink, "a/b") == [b"a"]


def test_a_packet_too_large_for_a_frame_with_its_times(bridge, sink, monkeypatch):
    monkeypatch.setattr(ring_writer, "MAX_FRAME_BYTES", 27)
    path = module("large", "send('out', bytes(range(7)))", [])
    assert bridge(f"module {path} --out out=a/b:uint8") == (0, "", "")
    assert (values(sink, "a/b"), sink.sources("a")[0].frames) == ([*range(7)], range(3))


@pytest.mark.parametrize("kind", ["blob", "uint8@10"])
@pytest.mark.parametrize("rate", [None, 10])
def test_answers_that_are_owed_on_one_pin_of_two(bridge, source, kind, rate):
    for second in range(4):
        data = np.zeros(10, "uint8") if rate else bytes(10)
        source.flush({"x": data}, time=T0 + second, rate=rate)
    source.sync()
    code = """
        for number, (_, _, data) in enumerate(list(packets())):
            send('stamp', b's')
            number < 2 and send('out', data)
        time.sleep(999)
    """
    path = module("slow", code, outputs=["out", "stamp"])
    pins = f"--in in=lab/x --out out=a/b:{kind} --out stamp=a/stamp"
    result = bridge(f"module {path} {pins} --start oldest --grace 0.1s")
    assert result.status == 0 and "it may not have answered all its input" in result.err


def test_a_run_that_falls_short_of_its_input_is_owed(bridge, source):
    for _ in range(4):
        source.flush({"x": np.zeros(10, "uint8")}, rate=10)
    source.sync()
    path = module("slow", "send('out', list(packets())[0][2]); time.sleep(999)")
    result = bridge(f"module {path} --in in=lab/x --out out=a/b:uint8@10 --last 1h --grace 0.1s")
    assert result.status == 1 and "it has not answered all its input" in result.err


@pytest.mark.parametrize(("timing", "status"), [("auto", 1), ("latest", 0)])
def test_a_module_that_has_nothing_to_say_and_ignores_quit(bridge, source, timing, status):
    fill(source, "x", [b"a"])
    options = f"--in in=lab/x --out out=a/b --start oldest --grace 0.1s --timing {timing}"
    assert bridge(f"module {module('quiet', 'read()')} {options}").status == status


def test_unfit_bytes_are_fed_only_by_their_name(bridge):
    code = "send('out', b'ab', 1); send('out', b'!', 1); send('out', b'cd', 2)"
    assert bridge(f"module {module('odd', code, [])} --out out=a/b:int16").status == 1
    for channels, expected in [("a/b --from a/b/*", b"abcd"), ("a/b/unfit", b"!")]:
        assert bridge(f"sink --from {channels} --start oldest", program("keep", KEEP)).status == 0
        assert Path("got").read_bytes() == expected


def test_paths_that_a_token_cannot_look_up_are_pointed_out(cli, monkeypatch):
    path = module("two", "send('out', b'a', 1); send('out', b'b', 2)", [])
    monkeypatch.setenv("RBNB_TOKEN", secret("pen"))
    with rbnb.Server(config=tokens(pen={"write": ["a"]})) as guarded:
        result = cli("bridge", "module", path, "--out", "out=a/b", server=guarded.address)
    assert result.status == 0 and "its token cannot read a/b" in result.err
