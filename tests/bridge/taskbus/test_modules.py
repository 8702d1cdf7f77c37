"""Running one Taskbus module, with the quirks that the real ones have."""

import json
from pathlib import Path

import numpy as np
import pytest

import rbnb
from rbnb.bridge.input import encoders
from rbnb.bridge.taskbus import descriptors
from tests.bridge.programs import ECHO, T0, fill, held, module, program, seconds, values

WIRED = "--in in=lab/x --out out=out/y --start oldest"
TELL_ARGUMENTS = "for each in sys.argv[1:]: print(each, file=sys.stderr)"
STUBBORN = Path(__file__).with_name("stubborn.c")


def told(result):
    assert result.status == 0, result.err
    return [line.partition(": ")[2] for line in result.err.splitlines()]


def test_the_command_line(bridge, source):
    fill(source, "x", [b""])
    defaults = {"b": "a 'b' =c", "Z": 16777216.0, "e": 1e-7, "on": True, "none": None}
    defaults |= {"list": [1, "x", 2.5], "object": {"b": 1, "a": "é"}, "set": 1}
    code = f"{TELL_ARGUMENTS}\nlist(packets())"
    path = module("tell", code, ["in", "In", "unused"], ["out", "Spare"], **defaults)
    assert told(bridge(f"module {path} --set 'set=$HOME;' --in In=lab/x {WIRED}")) == [
        *("--instance=1", "--function=tell", "--Z=16777216", "--b=a 'b' =c", "--e=1e-07"),
        *("--list=1,x,2.5", "--none=", '--object={"a":"é","b":1}', "--on=true", "--set=$HOME;"),
        *("--In=1", "--in=2", "--Spare=3", "--out=4"),
    ]


@pytest.mark.parametrize("quit_text", ['"quit"', '"\\"quit\\":"', '"function=quit;"'])
def test_a_c_module_of_either_generation(bridge, compiled, source, sink, quit_text):
    payloads = [b"one", b"", bytes(range(256)) * 256, b"quit"]
    fill(source, "x", payloads)
    path = compiled(STUBBORN, f"-DQUIT={quit_text}")
    assert "so name its function" in bridge(f"module {path} {WIRED}").error
    assert bridge(f"module {path} --function xor {WIRED}") == (0, "", "")
    assert (values(sink, "out/y"), seconds(sink, "out/y")) == (payloads, [0, 1, 2, 3])


def test_a_module_that_leaves_quietly_on_a_large_packet_has_failed(bridge, compiled, source, sink):
    fill(source, "x", [b"fits", bytes(200_000), b"never read"])
    path = compiled(STUBBORN, '-DQUIT="quit"')
    assert "before it had read all its input" in bridge(f"module {path} --function f {WIRED}").error
    assert values(sink, "out/y") == [b"fits"]


def test_the_quit_message_is_the_one_that_both_generations_obey(bridge, source):
    fill(source, "x", [b""])
    path = module("keep", "read(16); open('got', 'wb').write(read(16 + 63))")
    assert bridge(f"module {path} {WIRED}").status == 0
    text = b'function=quit;ret=0;source=taskbus;destin=all;"quit":{ret = 0}\0'
    assert Path("got").read_bytes() == bytes.fromhex("3c5a7e69 ffffffff 01000000 3f000000") + text


def test_a_frame_is_a_packet_in_little_endian(bridge, source, sink):
    source.flush({"x": np.array([[1, 2], [3, 258]], ">i2")}, rate=10, time=T0)
    source.flush({"x": np.array([[5, 6]], "int16")}, rate=10)
    source.sync()
    assert bridge(f"module {module('echo', ECHO)} {WIRED}").status == 0
    assert values(sink, "out/y") == [b"\1\0\2\0\3\0\2\1", b"\5\0\6\0"]


def test_packets_keep_the_order_of_their_frames_within_a_window(bridge, source, sink):
    for second in range(4):
        source.flush({"stamp": bytes([second])}, time=T0 + second)
        source.flush({"x": np.array([1, 2], "uint8") + 10 * second}, rate=2, time=T0 + second)
    source.sync()
    path = module("echo", ECHO, ["in", "stamp"])
    pins = "--in in=lab/x --in stamp=lab/stamp --out out=out/y --timing latest"
    assert bridge(f"module {path} {pins} --start {T0 + 1.5} --end {T0 + 3.5}") == (0, "", "")
    assert [list(each) for each in values(sink, "out/y")] == [[12], [2], [21, 22], [3], [31]]


def test_types_of_outputs(bridge, sink):
    code = """
        send('bins', struct.pack('<2d', 1, float('-inf')))
        send('bins', b'odd')
        for n in (1, 5): send('wav', struct.pack('<4h', *range(n, n + 4)))
        send('note', 'é'.encode() + bytes(1))
    """
    path = module("kinds", code, [], ["bins", "wav", "note"])
    pins = "--out bins=a/bins:float64[2] --out wav=a/wav:int16[2]@48000 --out note=a/note:text"
    assert "3 bytes is no whole number of float64[2]" in bridge(f"module {path} {pins}").error
    assert (values(sink, "a/bins"), values(sink, "a/bins/unfit")) == ([[1, -np.inf]], [b"odd"])
    wav = held(sink, "a/wav")
    assert (wav.values.ravel().tolist(), wav.rate, wav.gaps) == ([*range(1, 9)], 48_000, [])
    assert values(sink, "a/note") == ["é"]


def test_later_paths_get_channels_and_are_fed_on_as_paths(bridge, sink):
    code = "for path in (7, 3, 7, 2**32 - 1): send('out', b'%d' % path, path)"
    assert bridge(f"module {module('paths', code, [])} --out out=lab/x").status == 0
    assert bridge(f"module {module('echo', ECHO)} {WIRED}").status == 0
    for channel in ("lab/x", "out/y"):
        assert values(sink, channel) == [b"7", b"7"]
        assert values(sink, f"{channel}/3") == [b"3"]
        assert values(sink, f"{channel}/4294967295") == [b"4294967295"]
    assert seconds(sink, "out/y/3") == seconds(sink, "lab/x/3")


def test_two_pins_on_one_channel_get_a_copy_each(bridge, source, sink):
    fill(source, "x", [b"x"])
    path = module(
        "pins", "for subject, _, _ in packets(): send('out', bytes([subject]))", ["in", "b"]
    )
    assert bridge(f"module {path} --in b=lab/x {WIRED} --timing latest").status == 0
    assert sorted(values(sink, "out/y")) == [b"\1", b"\2"]


def test_commands_come_from_a_channel_and_go_to_one(bridge, source, sink):
    fill(source, "orders", ["function=gain;db=3;"])
    code = """
        for subject, path, data in packets():
            assert (subject, path, data[-1]) == (CONTROL, 0, 0)
            send(CONTROL, b'source=me;destin=all;' + data)
    """
    options = "--commands-from lab/orders --commands-to out/said --start oldest"
    assert bridge(f"module {module('obey', code)} {options}") == (0, "", "")
    assert values(sink, "out/said") == ["source=me;destin=all;function=gain;db=3;"]


FIELDS = {"parameters": {"n": {"type": "int", "default": 8, "tooltip": "点数"}}}
FIELDS |= {"input_subjects": {"signal": {}}, "output_subject": {"singular": {}}}
TEXT = json.dumps({"fft": {"name": "FFT", **FIELDS}, "other": {}}, ensure_ascii=False, indent=1)


@pytest.mark.parametrize("file", ["fft.bin.json", "fft.json", "fft.bin.exe.json", None])
def test_a_descriptor_is_found_in_a_file_or_asked_for(cli, file):
    if file:
        Path(file).write_text(TEXT, "utf-8-sig", newline="\r\n")
    answer = f"\ufeffstarting\n{TEXT}\ndone".encode()
    path = program("fft.bin", "1 / 0" if file else f"write({answer!r}); sys.exit(255)")
    assert [line.split() for line in cli("bridge", "describe", path, server=None).lines[:4]] == [
        ["Function", "fft", "(FFT)"],
        ["KIND", "NAME", "TYPE", "DEFAULT", "ABOUT"],
        ["parameter", "n", "int", "8", "点数"],
        ["input", "signal"],
    ]
    described = json.loads(cli("bridge", "describe", path, "--json", server=None).out)
    assert (list(described), described["fft"]["outputs"]) == (["fft", "other"], {})


def test_a_module_that_never_exits_is_not_waited_for(cli, monkeypatch):
    monkeypatch.setattr(descriptors, "INFORMATION_SECONDS", 0.3)
    result = cli(
        "bridge", "describe", program("stays", "time.sleep(60); print('{\"f\": {}}')"), server=None
    )
    assert "prints no descriptor" in result.error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"f": {\n "parameters": {}\n]}', "f.json: line 3, column 1"),
        ('{"f":\n{"name": "点"}}'.encode("gbk"), "f.json: line 2 is not UTF-8"),
        (b'{"f": {"parameters": [1]}}', "f.json: f.parameters is not an object"),
        (b"", "f.json holds no JSON object"),
        (b"{}", "f.json describes no function"),
        (b'{"f":' * 10**5, "f.json is not usable JSON"),
    ],
    ids=range(6),
)
def test_a_broken_descriptor_names_the_place(cli, content, cause):
    Path("f.json").write_bytes(content)
    assert cause in cli("bridge", "describe", "f.json", server=None).error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--set fftsise=1", "no parameter 'fftsise'; did you mean 'fftsize'?"),
        ("--in signal=a/b", "no input 'signal'; it has in."),
        ("--out fft=a/b", "no output 'fft'"),
        ("--function dft", "no function 'dft': name one of fft"),
        ("--out out=a/b:float64[", "is not like float64[512]"),
        ("--out out=a/b --out out=a/c", "given twice"),
        ("--instance 0", "an instance is from 1"),
        ("--set fftsize", "NAME=VALUE"),
    ],
)
def test_bad_wiring_is_refused(bridge, options, cause):
    assert cause in bridge(f"module {module('fft', '', fftsize=8)} {options}").error


def test_a_stale_descriptor_can_be_overruled(bridge):
    path = module("fm", TELL_ARGUMENTS, [], ["wav"])
    assert "--sound=1" in told(bridge(f"module {path} --out sound=a/b --unchecked"))


def test_two_pins_read_two_sources(bridge, server, source, sink):
    fill(source, "x", [b"a", b"c"])
    with rbnb.Source("other", server) as other:
        other.flush({"x": b"b"}, time=T0 + 0.5)
    code = "for subject, _, data in packets(): send('out', b'%d' % subject + data)"
    path = module("pins", code, ["in", "more"])
    assert bridge(f"module {path} --in more=other/x {WIRED} --timing latest") == (0, "", "")
    assert values(sink, "out/y") == [b"1a", b"2b", b"1c"]


def test_paths_keep_their_channels_from_run_to_run(bridge, sink):
    for paths in ((1, 2), (2, 1)):
        path = module("paths", f"for path in {paths}: send('out', b'%d' % path, path)", [])
        assert bridge(f"module {path} --out out=a/b").status == 0
    assert (values(sink, "a/b"), values(sink, "a/b/2")) == ([b"1"] * 2, [b"2"] * 2)


def test_many_packets_keep_their_order_across_channels(bridge, source, sink, monkeypatch):
    monkeypatch.setattr(encoders, "_MAX_ITEMS", 7)
    for number in range(100):
        source.flush({"stamp" if number % 3 else "x": bytes([number])})
    source.sync()
    path = module("echo", ECHO, ["in", "stamp"])
    assert bridge(f"module {path} --in stamp=lab/stamp {WIRED} --timing latest") == (0, "", "")
    assert b"".join(values(sink, "out/y")) == bytes(range(100))
