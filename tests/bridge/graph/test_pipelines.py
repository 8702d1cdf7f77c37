"""`rbnb run` on TOML."""

import os
import re
from pathlib import Path

import pytest

import rbnb
from tests.bridge.programs import ECHO, KEEP, T0, fill, module, program, seconds, values

NUMBERS = [str(n) for n in range(1, 3001)]


def test_a_finite_input_drains_through_fan_out_and_fan_in(pipeline, sink):
    module("echo", ECHO), program("keep", KEEP)
    result = pipeline("""
        modules.count = { command = ["seq", 3000], type = "text" }
        modules.a = { module = "echo", in.in = "count/out", out.out = "text" }
        modules.b = { command = ["sed", "s/^/b/"], from = "count/out", to = "marked" }
        modules.keep = { command = ["./keep"], from = ["a/out", "b/marked"] }
    """)
    assert result == (0, "", "")
    got = Path("got").read_text().split()
    assert [each for each in got if each[0] != "b"] == NUMBERS == values(sink, "a/out")
    assert [each[1:] for each in got if each[0] == "b"] == NUMBERS
    assert seconds(sink, "b/marked") == seconds(sink, "a/out") == seconds(sink, "count/out")


def test_a_diamond_of_modules_and_a_pattern_over_them(pipeline):
    module("echo", ECHO), program("keep", KEEP)
    module("join", ECHO, inputs=["in", "more"])
    result = pipeline("""
        modules.say = { command = ["seq", 2], type = "text", to = "lines" }
        modules.a = { module = "echo", in.in = "say/lines" }
        modules.b = { module = "echo", in.in = "say/lines" }
        modules.c = { module = "join", in.in = "a/out", in.more = "b/out", timing = "clock" }
        modules.keep = { command = ["./keep"], from = "*/out" }
    """)
    assert (result, sorted(Path("got").read_text())) == ((0, "", ""), list("11112222"))


def test_a_plain_reader_is_told_of_the_paths_that_it_misses(pipeline):
    module("two", "send('out', b'a', 1); send('out', b'b', 2)", []), program("keep", KEEP)
    result = pipeline("""
        modules.two.module = "two"
        modules.keep = { command = ["./keep"], from = "two/out" }
    """)
    assert "not fed the later paths of two/out" in result.err and Path("got").read_text() == "a"


def test_a_module_that_leaves_before_its_input_is_through_has_failed(pipeline):
    module("say", "send('out', b'a'); await_file('gone'); time.sleep(0.2); send('out', b'b')", [])
    module("once", "next(packets()); open('gone', 'w')", outputs=[])
    result = pipeline("""
        modules.say.module = "say"
        modules.once = { module = "once", in.in = "say/out" }
    """)
    assert "exit status 0 before it had read all its input" in result.error


def test_a_cycle_that_is_ended_too_soon_says_so(pipeline):
    module("first", f"{ECHO}\nopen('ended', 'w')")
    module("slow", "for _, _, data in packets(): await_file('ended'); send('out', data)")
    text = """
        modules.seed.command = ["echo"]
        modules.first = { module = "first", in.in = ["seed/out", "slow/out"], grace = 0.2 }
        modules.slow = { module = "slow", in.in = "first/out", grace = 0.5 }
    """
    assert "first: input came after its cycle had seemed at rest" in pipeline(text).error


def test_a_second_run_is_not_fed_the_first(pipeline):
    program("keep", KEEP)
    for word, monitor in (("one", "false"), ("two", "false"), ("three", "true")):
        result = pipeline(f"""
            modules.say = {{ command = ["echo", "{word}"] }}
            modules.keep = {{ command = ["./keep"], from = "say/out", monitor = {monitor} }}
        """)
        assert (result.status, Path("got").read_text()) == (0, f"{word}\n")


def test_a_source_that_waits_for_its_echo(pipeline, sink):
    code = "echoes = packets()\nfor n in range(20): send('out', bytes([n])); next(echoes)"
    module("card", code), module("echo", ECHO)
    result = pipeline("""
        modules.card = { module = "card", in.in = "echo/out" }
        modules.echo = { module = "echo", in.in = "card/out" }
    """)
    assert result == (0, "", "")
    assert values(sink, "echo/out") == [bytes([n]) for n in range(20)]


def test_a_cycle_that_is_fed_ends_once_it_has_come_to_rest(pipeline, sink):
    module("down", "for _, _, data in packets(): data[0] and send('out', bytes([data[0] - 1]))")
    module("echo", ECHO)
    result = pipeline(
        """
        modules.seed = { command = ["printf", '\\005'] }
        modules.down = { module = "down", in.in = ["seed/out", "echo/out"], timing = "latest" }
        modules.echo = { module = "echo", in.in = "down/out" }
        """,
        "--grace=0.5s",
    )
    assert result == (0, "", "")
    assert values(sink, "echo/out") == [b"\4", b"\3", b"\2", b"\1", b"\0"]


def test_commands_reach_those_that_they_are_addressed_to(pipeline, sink):
    talk = """
        await_file('heard')
        for destin in (b'nobody', b'named, x', b'all'):
            send(CONTROL, b'source=talk;function=f;destin=%s;' % destin + bytes(1), 5)
        send(CONTROL, b'function=quit;')
    """
    hear = "for _, path, data in packets(): send('out', data, path)"
    module("talk", talk), module("hear", f"{hear}; open('heard', 'w')")
    module("named", f"send(CONTROL, b'source=named;destin=all;')\n{hear}")
    result = pipeline("""
        modules.talk.module = "talk"
        modules.named = { module = "named", in.in = "talk/out" }
        modules.silent = { module = "hear", in.in = "talk/out" }
        modules.deaf = { module = "hear", in.in = "talk/out", commands = false }
    """)
    assert result.status == 0 and "'function=quit;' lacks a source or a destin" in result.err
    to_all = b"destin=all;function=f;source=talk;\0"
    assert values(sink, "named/out") == [b"destin=named, x;function=f;source=talk;\0", to_all]
    assert values(sink, "silent/out") == [b"destin=all;source=named;\0", to_all]
    assert values(sink, "deaf/out") == []


def test_the_embedded_server_prints_its_address_and_can_keep_its_data(pipeline):
    text = 'modules.say = { command = ["echo", "hi"], type = "text" }'
    (line,) = pipeline(text, "--data", "kept", server=None).lines
    assert re.match(r"rbnb is serving at 127\.0\.0\.1:\d+ with its data in", line)
    with rbnb.Server("kept") as again, rbnb.Sink(again) as sink:
        assert values(sink, "say/out") == ["hi"]


def test_a_module_may_be_on_another_server(pipeline, sink):
    program("keep", KEEP)
    with rbnb.Server() as far, rbnb.Sink(far) as far_sink:
        there = f"server = '{far.address}'"
        result = pipeline(f"""
            modules.say = {{ command = ["echo", "hi"], type = "text" }}
            modules.carry = {{ command = ["cat"], from = "say/out", to = "x", {there} }}
            modules.keep = {{ command = ["./keep"], from = "carry/x" }}
        """)
        assert (result.status, values(far_sink, "carry/x")) == (0, ["hi"])
    assert (Path("got").read_text(), sink.sources("carry")) == ("hi\n", [])


def test_a_module_has_its_own_window_folder_environment_and_nice_level(pipeline, source, sink):
    fill(source, "x", "abc")
    code = "print(*read().decode().split(), os.environ['WORD'], os.nice(0), *os.listdir())"
    program("work/tell", code)
    result = pipeline(f"""
        [modules.tell]
        command = ["./tell"]
        folder = "work"
        env.WORD = "$HOME"
        nice = 19
        from = "lab/x"
        start = {T0 + 1}
        type = "text"
        timing = "latest"
    """)
    assert (result.status, values(sink, "tell/out")) == (0, ["b c $HOME 19 tell"])


@pytest.mark.parametrize("options", [[], ["--fail-fast"]])
def test_a_failure_sets_the_status(pipeline, sink, options):
    program("bad", "write(b'x'); sys.exit(3)")
    program(
        "other", "time.sleep(60); write(b'late')" if options else "await_file('got'); write(b'on')"
    )
    program("keep", KEEP)
    text = """
        modules.bad.command = ["./bad"]
        modules.keep = { command = ["./keep"], from = "bad/out" }
        modules.other.command = ["./other"]
    """
    result = pipeline(text, *options)
    assert result.status == 3 and "bad: it failed with exit status 3" in result.err
    assert values(sink, "other/out") == ([] if options else [b"on"])


def test_check_prints_the_graph_and_starts_nothing(pipeline, nowhere):
    module("echo", "open('ran', 'w')", size=4)
    text = """
        modules.mic = { command = ["touch", "ran"], type = "int16[2]@8000", restart = "always" }
        modules.fft = { module = "echo", in.in = ["mic/out", "lab/x"], monitor = true, nice = 5 }
    """
    assert pipeline(text, "--check", server=nowhere).lines == [
        "mic (restart always)",
        "  runs touch ran",
        "  stdout -> mic/out (int16[2]@8000)",
        "fft (nice 5)",
        f"  runs {Path.cwd()}/echo --instance=2 --function=echo --size=4 --in=1 --out=2",
        "  in <- mic/out (skips ahead)",
        "  in <- lab/x (skips ahead, from outside)",
        "  out -> fft/out (blob)",
    ]
    assert not os.path.lexists("ran")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n[modules.a\n", "line 2, column 11"),
        ("", "it has no [modules.NAME]"),
        ("[module.a]", "did you mean 'modules'?"),
        ("[modules.a]", "modules.a needs either `command`"),
        ("modules.a.command = 'ls -l'", "modules.a.command: no shell runs it"),
        ("modules.a = { command = ['ls'], form = 'b/c' }", "'modules.a.form'; did you mean 'from'"),
        ("modules.a = { command = ['ls'], set = {} }", "it is for Taskbus modules"),
        ("modules.a = { command = ['ls'], nice = '5' }", "modules.a.nice must be a whole number"),
        ("modules.a = { command = ['ls'], restart = 'yes' }", "modules.a: restart 'yes' is not"),
        ("modules.a = { command = ['ls'], type = 'int' }", "modules.a.type: dtype 'int'"),
        ("modules.a = { command = ['ls'], archive = -1 }", "modules.a: archive"),
        ("modules.a = { command = ['ls'], token_env = 'RBNB_X' }", "$RBNB_X is not set"),
        ("modules._a.command = ['ls']", "modules._a: "),
        ("modules.a.command = ['ls']\nmodules.b = { command = ['ls'], from = 'a/ot' }", "'a/out'"),
    ],
)
def test_a_broken_pipeline_names_the_place(pipeline, text, cause):
    error = pipeline(text, "--check").error
    assert error.startswith("pipeline.toml: ") and cause in error


def test_every_missing_program_is_named_before_any_starts(pipeline):
    result = pipeline("""
        modules.a.command = ["touch", "ran"]
        modules.b.command = ["./nothing"]
        modules.c.command = ["no-such-program"]
    """)
    assert re.fullmatch("b: .*'./nothing'; c: .*'no-such-program'", result.error)
    assert not Path("ran").exists()
