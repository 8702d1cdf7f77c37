"""The config file, also as people mistype and save it."""

from pathlib import Path

import pytest

import rbnb
from rbnb.config.server import read_config
from tests.processes import RBNB, ServerProcess, run
from tools.administration import get_status

HASH = "sha256:" + "0" * 64
TEXT = f"""# Température
data = "rings"
memory = "2GiB"
max_disk = 5_000_000_000

[tokens.buoy]
hash = "{HASH}"
write = "bouée"
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rbnb.toml"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_as_editors_save_it(path, encoding, newline):
    path.write_text(TEXT, encoding, newline=newline)
    config = read_config(path)
    assert config.data == path.parent / "rings"
    assert (config.memory, config.max_disk) == (2 << 30, 5 * 10**9)
    assert config.grants[0].caller.may("write", "bouée")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(path, encoding):
    path.write_text(TEXT, encoding)
    with pytest.raises(rbnb.InvalidArgument, match=r"rbnb\.toml is not UTF-8"):
        read_config(path)


MISTAKES = {
    'memroy = "1GB"': "unknown key 'memroy'; did you mean 'memory'?",
    'max-disk = "1GB"': "did you mean 'max_disk'?",
    "port = 1": "the keys here are data, listen, ",
    "[token.a]": "unknown key 'token'; did you mean 'tokens'?",
    "[limits]\nstream = 1": "unknown key 'limits.stream'; did you mean 'streams'",
    "[tokens.a]\nreed = []": "unknown key 'tokens.a.reed'; did you mean 'read'?",
    '[tls]\nlisten = "x:1"': "move it above the first [table]",
    'key = "a.key"': "it belongs under [tls]",
    '[tls]\ncertificate = "a.pem"': "tls.key is missing",
    "[tls]": "tls.certificate is missing",
    'no_auth = "false"': "no_auth must be true or false",
    "listen = 3333": "listen must be text in quotes",
    'memory = "lots"': "memory: the value 'lots' is not a size",
    "memory = [1]": "is not a size",
    'log_level = "loud"': "not one of info, warning, error",
    "limits.streams = 0": "limits.streams: 0 is not 1 or more",
    "limits.streams = true": "must be a whole number",
    'tokens.a = "s3cret"': "tokens.a must be a table",
    "[tokens.a]": "tokens.a.hash is missing",
    'tokens.a.hash = "s3cret"': "tokens.a.hash: it is not a hash",
    f'tokens.a = {{hash = "{HASH}", read = "*"}}\ntokens.b.hash = "{HASH}"': "b have one hash",
    f'tokens.a = {{hash = "{HASH}", read = true}}': "tokens.a.read: it must be a list",
    f'tokens.a = {{hash = "{HASH}", read = ["lab/x"]}}': "write 'lab', not 'lab/x'",
    f'tokens."" = {{hash = "{HASH}"}}': "a token's name has",
    f'tokens.a = {{hash = "{HASH}", read = "a:b"}}': "whole routes: write 'a:*'",
    f'tokens.a.hash = "{HASH}"': "tokens.a has no right",
    f'no_auth = true\ntokens.a = {{hash = "{HASH}", read = "*"}}': "no_auth contradicts",
    "memory = 512": 'memory: 512 would be bytes: add a unit, as in "512MiB"',
    r'data = "D:\rbnb\new"': "put a path with backslashes in 'single quotes'",
    'data = ""': "data: the path is empty",
    '[tls]\ncert = "a.pem"': "did you mean 'certificate'?",
    '[mirrors.a]\npatterns = "x"': "mirrors.a needs either `to`, to push, or `from`",
    '[mirrors.a]\nto = "x"\nfrom = "y"': "mirrors.a needs either",
    '[mirrors.a]\nto = "x"': "mirrors.a.patterns is missing",
    '[mirrors.a]\nto = "x"\npattern = "x"': "did you mean 'patterns'?",
    '[mirrors.a]\nto = "x"\nstart = 2026-01-01T00:00:00': "mirrors.a.start: ",
    '[mirrors.a]\nto = "x"\narchive = -1': "mirrors.a: archive -1 is not a number of frames",
    '[mirrors]\nto = "x"': "mirrors.to must be a table, under [mirrors.NAME]",
    '[routes."a:b"]\naddress = "x"': "letters, digits, - and _",
    '[routes._a]\naddress = "x"': "are the server's",
    '[routes.a]\naddress = "http://x"': "routes.a.address: 'http://x' is not an address",
    '[routes.a]\naddress = "x"\ntoken = "s3cret words"': "a token is one line",
    '[routes.a]\naddress = "x"\ntoken_file = "none"': "routes.a.token_file: cannot read",
    '[routes.a]\naddress = "x"\ntls = "none.pem"': "none.pem for TLS",
    "[cluster]": "cluster.nats is missing",
    '[cluster]\nnats = "http://me:s3cret@x"': "cluster.nats: 'x' is not such as",
    '[cluster]\nnats = "x"\nname = "a.b"': "a cluster's name has",
    "\ndata = rings": "line 2",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_named_with_its_file(path, text):
    path.write_text(text)
    with pytest.raises(rbnb.InvalidArgument) as caught:
        read_config(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert MISTAKES[text] in str(caught.value)
    assert "s3cret" not in str(caught.value)


def test_a_missing_file_is_no_empty_config(path, nowhere):
    result = run([*RBNB, "serve", "--config", path, "--listen", "127.0.0.1:0"], nowhere)
    assert result.returncode == 1
    assert result.stderr.startswith(f"rbnb: cannot read the config file {path}: ")


def test_options_override_the_file(path, tmp_path):
    path.write_text('data = "unused"\nmemory = "2GiB"\nmax_disk = "9MB"\nlog_level = "INFO"')
    with ServerProcess(tmp_path / "used", "--config", path, "--memory", "1GiB") as server:
        status = get_status(server)
        assert (status.memory_bytes, status.used_bytes + status.room_bytes) == (1 << 30, 9 * 10**6)
        assert " INFO rbnb stopped" in server.stop()
    assert not (tmp_path / "unused").exists()


def test_the_sample_config_is_valid():
    config = read_config(Path(__file__).parents[2] / "tools/systemd/rbnb.toml")
    assert (config.data, config.listen) == (Path("/var/lib/rbnb"), "127.0.0.1:3333")
