import pytest

import rbnb


@pytest.fixture
def new(cli):
    return lambda *arguments: cli("token", "new", *arguments, server=None)


@pytest.mark.parametrize("before", [None, "", 'memory = "1GB"', "\ufeff[limits]\r\n# end"])
def test_a_token_is_added_to_the_config_and_works(cli, new, tmp_path, before):
    config = tmp_path / "rbnb.toml"
    if before is not None:
        config.write_bytes(before.encode())
    (writer,) = new("buoy", "--write", "bouée-*", "--write", 'a"\\', "--config", config).lines
    (reader,) = new("desk", "--read", "*", "--config", config).lines
    text = config.read_bytes().decode()
    assert text.startswith(before or "")
    assert writer not in text and reader not in text
    with rbnb.Server(config=config) as server:
        for name in ("bouée-1", 'a"\\'):
            with rbnb.Source(name, server, token=writer) as source:
                source.flush({"x": 1})
        assert "bouée-1/x" in cli("ls", "--token", reader, server=server.address).out
        assert "needs a token" in cli("ls", server=server.address).error
        cleared = cli("ring", "clear", "bouée-1", "--yes", "--token", reader, server=server.address)
        assert cleared.error == "token 'desk' has no admin right on source 'bouée-1'"


def test_a_new_config_file_is_called_new(new):
    assert "the new file rbbn.toml" in new("desk", "--read", "*", "--config", "rbbn.toml").err


def test_a_usage_error_does_not_repeat_a_token(cli, new):
    (token,) = new("desk", "--read", "*").lines
    assert "extra argument ([a token])" in cli("status", "--tls", "--token", token).error


def test_without_a_config_it_prints_the_table(new, tmp_path):
    result = new("desk", "--admin", "*")
    table = result.err[result.err.index("[tokens") : result.err.index("The token")]
    (tmp_path / "rbnb.toml").write_text(table)
    with rbnb.Server(config="rbnb.toml") as server, rbnb.Sink(server, token=result.out) as sink:
        assert sink.sources() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["desk", "--read", "*"], "has a token 'desk'"),
        (["a b", "--read", "*"], "a token's name has"),
        (["other"], "give the token a right"),
        (["other", "--read", "lab/temp"], "rights are on whole sources"),
    ],
)
def test_a_refusal_leaves_the_config_alone(new, tmp_path, arguments, cause):
    assert new("desk", "--read", "lab", "--config", "rbnb.toml").status == 0
    before = (tmp_path / "rbnb.toml").read_bytes()
    result = new(*arguments, "--config", "rbnb.toml")
    assert cause in result.error
    assert (result.out, (tmp_path / "rbnb.toml").read_bytes()) == ("", before)
