"""What loading a declared table promises, beyond the mistakes of each file."""

import subprocess
import sys

import pytest

import rbnb
from rbnb.config.server import read_config


def test_in_a_dict_none_is_unset_and_a_path_is_text(tmp_path):
    config = read_config({"data": tmp_path, "memory": None, "cluster": None})
    assert (config.data, config.memory, config.cluster.nats) == (tmp_path, 512 << 20, ())


@pytest.mark.parametrize(
    "values", [{"grants": {}}, {"mirrors": {"a": {"origin": "x"}}}, {"memroy": None}]
)
def test_only_a_declared_key_is_known(values):
    with pytest.raises(rbnb.InvalidArgument, match="unknown key"):
        read_config(values)


def test_a_config_does_not_show_the_token_of_a_link():
    assert "s3cret" not in repr(read_config({"routes": {"a": {"address": "x", "token": "s3cret"}}}))


def test_clients_and_the_help_do_not_import_msgspec():
    program = (
        "import sys; sys.modules['msgspec'] = None;"
        "import rbnb, rbnb.cli; rbnb.Source, rbnb.Sink; rbnb.cli.main()"
    )
    subprocess.run([sys.executable, "-c", program, "--help"], check=True, capture_output=True)
