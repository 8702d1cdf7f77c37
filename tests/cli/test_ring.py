import pytest

import rbnb


@pytest.fixture(autouse=True)
def five_frames(server, large_disk):
    with rbnb.Source("lab", server) as source:
        for number in range(5):
            source.flush({"n": number}, time=number)


def held(sink):
    return sink.request("lab/n", reference="oldest", duration="inf")["lab/n"].values.tolist()


def test_resize_keeps_the_newest_frames(cli, sink):
    assert cli("ring", "resize", "lab", "--archive", 2, "--yes").lines == [
        "Ring 'lab' keeps 2 frames, 4 GiB. It holds 2 frames, and has dropped 3."
    ]
    assert held(sink) == [3, 4]


@pytest.mark.parametrize(
    ("sizes", "keeps"),
    [
        ("--archive all", "all"),
        ("--max-bytes 2MiB --max-age 24h", "2 MiB, 1d"),
        ("--max-bytes inf", "all"),
    ],
)
def test_resize_says_what_the_ring_keeps(cli, sizes, keeps):
    assert f"keeps {keeps}. It holds 5 frames" in cli("ring", "resize", "lab", *sizes.split()).out


@pytest.mark.parametrize(
    ("sizes", "question"),
    [
        ("--max-bytes 10", "lose the oldest 4 of its 5 frames, up to 1970-01-01T00:00:03Z?"),
        ("--archive 3", "lose the oldest 2 of its 5 frames, up to 1970-01-01T00:00:01Z?"),
        ("--archive 0", "lose all its frames when the server stops?"),
    ],
)
def test_resize_says_what_would_go_and_asks(cli, sink, sizes, question):
    (before,) = sink.sources()
    result = cli("ring", "resize", "lab", *sizes.split(), answer="")
    assert f"Resize ring 'lab', and {question}" in result.out
    assert result.error == "ring 'lab' is unchanged; answer yes, or pass --yes"
    assert sink.sources() == [before]
    assert cli("ring", "resize", "lab", *sizes.split(), answer="y\n").status == 0
    assert sink.sources() != [before]


@pytest.mark.parametrize("verb", ["clear", "delete"])
@pytest.mark.parametrize("answer", ["n\n", "\n", ""], ids=["no", "enter", "no input"])
def test_without_a_yes_nothing_is_lost(cli, sink, verb, answer):
    result = cli("ring", verb, "lab", answer=answer)
    assert f"{verb.title()} ring 'lab', and lose its 5 frames?" in result.out
    assert result.error == "ring 'lab' is unchanged; answer yes, or pass --yes"
    assert held(sink) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("flags", "answer"), [([], "y\n"), (["--yes"], "")])
class TestWithAYes:
    def test_clear_keeps_the_channels(self, cli, sink, flags, answer):
        assert cli("ring", "clear", "lab", *flags, answer=answer).status == 0
        assert held(sink) == []

    def test_delete_removes_the_source(self, cli, sink, flags, answer):
        assert cli("ring", "delete", "lab", *flags, answer=answer).status == 0
        assert sink.sources() == []
