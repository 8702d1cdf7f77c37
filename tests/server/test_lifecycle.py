import sys

import pytest

import rbnb
from tests.processes import run


def test_an_embedded_server_takes_a_free_port_and_cleans_up():
    with rbnb.Server() as server, rbnb.Sink(server) as sink:
        assert server.address.startswith("127.0.0.1:")
        assert sink.sources() == []
        assert (server.data / "data.mdb").exists()
    assert not server.data.exists()
    server.close()


def test_a_busy_port_is_named_and_leaves_the_folder_free(server, tmp_path):
    with pytest.raises(rbnb.Unavailable, match=f"cannot listen on {server.address}: .* in use"):
        rbnb.Server(tmp_path / "other", listen=server.address)
    rbnb.Server(tmp_path / "other").close()


def test_a_locked_folder_is_named(server, sink):
    with pytest.raises(rbnb.Unavailable, match="is locked by another rbnb server") as caught:
        rbnb.Server(server.data)
    assert str(server.data) in str(caught.value)
    assert sink.sources() == []


def test_a_folder_with_something_else_in_it(tmp_path):
    (tmp_path / "data.mdb").write_bytes(b"not LMDB" * 2000)
    with pytest.raises(rbnb.Damaged, match="cannot open the archive"):
        rbnb.Server(tmp_path)
    with pytest.raises(rbnb.Unavailable, match="cannot use"):
        rbnb.Server(tmp_path / "data.mdb")


@pytest.mark.parametrize("address", ["3333", "http://localhost:1", "localhost:70000", "", 3333])
def test_what_is_not_an_address(address):
    with pytest.raises(rbnb.InvalidArgument, match="not an address"):
        rbnb.Sink(address)


def test_a_program_that_closes_nothing_loses_nothing_and_exits_quietly(tmp_path, nowhere):
    program = (
        "import rbnb, sys; server = rbnb.Server(sys.argv[1]);"
        "stream = rbnb.Sink(server).monitor('**'); rbnb.Source('lab', server).flush({'x': 7})"
    )
    result = run([sys.executable, "-c", program, tmp_path], nowhere)
    assert (result.returncode, result.stderr) == (0, "")
    with rbnb.Server(tmp_path) as server, rbnb.Sink(server) as sink:
        assert sink.request("lab/x")["lab/x"].values.tolist() == [7]


def test_it_serves_on_after_the_main_thread_has_returned(nowhere):
    program = (
        "import rbnb, threading; sink = rbnb.Sink(rbnb.Server()); main = threading.main_thread();"
        "threading.Thread(target=lambda: print(main.join(), sink.sources())).start()"
    )
    result = run([sys.executable, "-c", program], nowhere)
    assert (result.stdout, result.stderr) == ("None []\n", "")


def test_a_client_loads_no_lmdb(nowhere):
    program = "import rbnb, sys; rbnb.Source, rbnb.Sink; print('lmdb' in sys.modules)"
    assert run([sys.executable, "-c", program], nowhere).stdout == "False\n"
