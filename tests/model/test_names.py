import pytest

from rbnb import InvalidArgument
from rbnb.model.names import Pattern, channel_name, not_found, writable_source_name


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("lab/t*", ["lab/t", "lab/temp"], ["lab/a/temp", "lab/t/x", "lab/Temp"]),
        ("lab/?", ["lab/a", "lab/é"], ["lab/ab"]),
        ("lab/**", ["lab/a", "lab/a/b/c"], ["labs/a"]),
        ("lab/...", ["lab/a/b"], ["other/a"]),
        ("lab/**/x", ["lab/x", "lab/a/b/x"], ["lab/a/xx"]),
        ("*/temp [°C]", ["lab/temp [°C]"], ["lab/temp C", "lab/temp °"]),
        ("lab/[!a]*.+", ["lab/[!a]x.+"], ["lab/bx.+"]),
        ("**", ["lab/a", "lab/_a"], ["_log/a"]),
        ("_*/**", ["_log/a"], ["lab/a"]),
        ("lab/e\u0301*", ["lab/été"], ["lab/ete"]),
        ("**/" * 60 + "*a" * 60 + "b", ["s/" + "a" * 60 + "b"], ["s/" * 20 + "a" * 200]),
    ],
)
def test_patterns(pattern, matches, misses):
    assert [name for name in matches + misses if Pattern(pattern).matches(name)] == matches


def test_a_pattern_reaches_only_sources_where_it_could_match():
    reach = [
        text for text in ("lab/a", "l*/a", "**/a", "lab", "x/**") if Pattern(text).reaches("lab")
    ]
    assert reach == ["lab/a", "l*/a", "**/a"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "is empty"),
        ("a//b", "empty level"),
        ("a/", "empty level"),
        ("a*", r"may not hold '\*'"),
        ("a?", r"may not hold '\?'"),
        ("a\n", "control character"),
        ("a\ud800", "control character"),
        ("a/.../b", "wildcard"),
        ("é" * 128, "longer than 255 bytes"),
        (7, "must be text, not 7"),
    ],
)
def test_illegal_channel_names(name, cause):
    with pytest.raises(InvalidArgument, match=cause):
        channel_name(name)


@pytest.mark.parametrize(("name", "cause"), [("a/b", "'/'"), ("a:b", "':'"), ("_log", "server's")])
def test_illegal_source_names(name, cause):
    with pytest.raises(InvalidArgument, match=cause):
        writable_source_name(name)


@pytest.mark.parametrize(
    ("asked", "offered"),
    [
        ("lab/tmep", "'lab/temp'"),
        ("LAB/TEMP", "'lab/temp'"),
        ("temp", "'lab/temp'"),
        ("lab", "'lab/**'"),
    ],
)
def test_a_missing_name_gets_near_ones(asked, offered):
    error = not_found("channel", asked, ["lab/temp", "lab/microphone"])
    assert str(error) == f"no channel {asked!r}; did you mean {offered}?"
