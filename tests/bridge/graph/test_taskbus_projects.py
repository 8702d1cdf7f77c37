"""`rbnb run` on projects as Taskbus saves them."""

import json
import sys
from pathlib import Path

import pytest

from tests.bridge.programs import ECHO, module, program, values

SAY = "for word in args['words'].split(','): send('out', word.encode(), int(args['instance']))"
WORDS = [b"a", b"b"]


def saved(function, inputs=(), outputs=(), extra="", **parameters):
    def entries(values):
        return {name: {"instance_value": value} for name, value in dict(values).items()}

    fields = {
        "name": {"name": function},
        "instance": {"instance_value": 34, "exec": "C:/gone.exe", "additional_args": extra},
        "parameters": entries(parameters),
        "input_subjects": entries(inputs),
        "output_subjects": entries(outputs),
    }
    return {function: {key: value for key, value in fields.items() if value}}


def project(name, *modules):
    fields = {"total_mods": len(modules)} | {f"mod{n}": each for n, each in enumerate(modules)}
    Path(name).write_text(json.dumps(fields, sort_keys=True), "utf-8-sig")
    return name


def say(subject):
    return saved("say", outputs={"out": subject}, words=["a", "b"])


def echo(source, target="", function="echo", **others):
    return saved(function, {"in": source}, {"out": target}, **others)


@pytest.fixture
def run(cli):
    module("mods/say", SAY), module("mods/echo", ECHO)
    return lambda file, *options, modules="mods": cli("run", file, "--modules", modules, *options)


def commands(result):
    return [line.split(maxsplit=2)[2] for line in result.lines if line.startswith("  runs")]


def test_pins_with_one_subject_are_joined(run, sink):
    assert run(project("p.tbj", say(4), say("4"), echo(4.0), echo("4", 0))) == (0, "", "")
    for name in ("echo-3", "echo-4"):
        found = sink.channels(f"{name}/**")
        assert sorted(each.attributes["taskbus_path"] for each in found) == [1, 2]
        assert [values(sink, each.name) for each in found] == [WORDS, WORDS]


def test_modules_are_numbered_in_order_and_keep_their_saved_pins_and_values(run):
    stale = saved("echo", {"old": 7, "loose": ""}, {"out": 0}, gone=True)
    lines = commands(run(project("p.tbj", *[say(7)] * 10, stale), "--check"))
    assert lines[2] == "--instance=3 --function=say --words=a,b --out=7"
    assert lines[10] == "--instance=11 --function=echo --gone=true --old=7 --out=1"


@pytest.mark.parametrize(("extra", "title"), [("nice=2;", ""), ("IND=1;nice=20;", " (nice 19)")])
def test_nice_levels(run, extra, title):
    assert run(project("p.tbj", echo(1, extra=extra)), "--check").lines[0] == f"echo-1{title}"


def test_missing_modules_are_named_or_skipped(run, sink):
    file = project("p.tbj", saved("plots"), say(1), saved("card"), echo(1), saved("plots"))
    assert run(file, "--check").error.startswith("p.tbj lacks modules: card, plots (")
    assert run(file).status == 1 and sink.sources("say*") == []
    assert run(file, "--skip-missing").status == 0
    assert values(sink, "echo-2/out") == WORDS


def test_a_sub_project_exposes_its_loose_pins(run, sink):
    project("mods/twice.tbj", echo("", 1), echo(1, ""))
    program("mods/twice", "1 / 0")  # Taskbus's wrapper, which is not needed
    twice = saved("twice", {"echo_ini1": 1}, {"echo_outo2": 2})
    assert run(project("p.tbj", say(1), twice, echo(2))) == (0, "", "")
    assert values(sink, "twice-2.echo-1/out") == values(sink, "echo-3/out") == WORDS
    stale = project("p.tbj", say(1), saved("twice", {"echo_ini34": 1}))
    assert (
        "mod1: sub-project twice.tbj has no input echo_ini34; it has echo_ini1" in run(stale).error
    )


def test_a_recursive_sub_project_is_refused(run):
    project("mods/a.tbj", saved("b")), project("mods/b.tbj", saved("a"))
    assert "recursive: p.tbj > a.tbj > b.tbj > a.tbj" in run(project("p.tbj", saved("a"))).error
    assert "recursive: p.tbj > p.tbj" in run(project("p.tbj", saved("p"))).error


def test_a_project_may_have_the_name_of_its_module(run):
    assert "lacks modules: plots (" in run(project("plots.tbj", echo(1, function="plots"))).error
    assert run(project("mods/echo.tbj", say(1), echo(1))) == (0, "", "")


def test_a_module_list_saved_on_windows_and_a_module_with_no_descriptor_file(run, sink):
    answer = "if 'information' in args: print('{\"other\": {}}'); sys.exit(255)"
    program("platform/bin/unlike", f"{answer}\nopen('here', 'w')\n{ECHO}")
    lines = b"..\\mods\\say.exe\r\n\r\nbin/gone\r\nbin/unlike\r\n"
    Path("platform/default_mods.text").write_bytes(lines)
    file = project("p.tbj", say(1), echo(1, function="other"))
    assert run(file, modules="platform") == (0, "", "")
    assert values(sink, "other-2/out") == WORDS and Path("platform/here").exists()


def test_a_script_wrapper_needs_no_executable(run, sink):
    program("mods/scripts/my echo.py", f"assert os.environ['B'] == 'é,2'\n{ECHO}")
    Path("mods/wrapped.json").write_text('{"wrapped": {}}')
    Path("mods/wrapped.ini").write_text(f"""[settings]
lineEdit_prgPath={sys.executable}
lineEdit_parasec=my echo.py
lineEdit_workingDir=mods/scripts
plainTextEdit_extraEnv="A=1\\nB=\\xe9,2"
""")
    assert run(project("p.tbj", say(1), echo(1, function="wrapped"))) == (0, "", "")
    assert values(sink, "wrapped-2/out") == WORDS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"total_mods": 1,\n "mod0": }', "p.tbj: line 2, column 10"),
        ("{}", "p.tbj: total_mods is missing"),
        ('{"total_mods": 1e12}', "p.tbj: total_mods"),
        ('{"total_mods": 1}', "p.tbj: mod0 is missing"),
        (
            json.dumps({"total_mods": 1, "mod0": echo("x")}),
            "p.tbj: mod0: pin in has the subject 'x'",
        ),
    ],
)
def test_a_broken_project_names_the_place(run, text, cause):
    Path("p.tbj").write_text(text)
    assert run("p.tbj", "--check").error.startswith(cause)
