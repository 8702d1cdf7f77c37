from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbnb import InvalidArgument
from rbnb.model.names import channel_name, not_found, writable_source_name
from rbnb.model.patterns import Selection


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
    assert [name for name in matches + misses if selects(pattern, name)] == matches


def selects(pattern, full_name):
    selection, (source, name) = Selection(pattern), full_name.split("/", 1)
    return selection.reaches(source) and name in selection.ranks(source, [name])


def plainly_matches(levels, parts):
    if not levels:
        return not parts
    if levels[0] == "**":
        return any(plainly_matches(levels[1:], parts[at:]) for at in range(len(parts) + 1))
    return (
        bool(parts) and fnmatchcase(parts[0], levels[0]) and plainly_matches(levels[1:], parts[1:])
    )


@settings(max_examples=1000)
@given(
    st.lists(st.just("**") | st.text("ab*?", min_size=1, max_size=5), min_size=1, max_size=5),
    st.lists(st.text("ab", min_size=1, max_size=4), min_size=2, max_size=5),
)
def test_patterns_agree_with_trying_every_way(levels, parts):
    whole = levels if levels[1:] else [*levels, "**"]  # one level alone matches sources
    assert selects("/".join(levels), "/".join(parts)) == plainly_matches(whole, parts)


def test_a_channel_takes_the_place_of_the_first_pattern_that_matches_it():
    selection = Selection(["lab/b*", "lab/a", "*/*", "lab/c"])
    assert selection.ranks("lab", ["a", "b", "c", "d/e"]) == {"a": 1, "b": 0, "c": 2}


def test_a_pattern_reaches_only_sources_where_it_could_match():
    reach = [
        text for text in ("lab/a", "l*/a", "**/a", "lab", "x/**") if Selection(text).reaches("lab")
    ]
    assert reach == ["lab/a", "l*/a", "**/a", "lab"]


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
