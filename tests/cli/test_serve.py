import signal
import sys

import pytest
import soundfile

import rbnb
from rbnb.cli import serve
from tests.processes import RBNB, ServerProcess, run, until
from tests.web.requests import Client


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_stops_the_server_cleanly_with_clients_connected(tmp_path, number):
    with ServerProcess(tmp_path) as served, rbnb.Sink(served.address) as sink:
        with rbnb.Source("lab", served.address) as source, sink.subscribe("lab/**"):
            source.flush({"temp": 21.5})
            source.sync()
            served.process.send_signal(number)
            assert served.process.communicate(timeout=30) == ("", "")
        assert served.process.returncode == 0
    with rbnb.Server(tmp_path) as again, rbnb.Sink(again) as sink:
        assert sink.request("lab/temp")["lab/temp"].values.tolist() == [21.5]


def test_a_busy_port_is_named(server, tmp_path):
    command = [*RBNB, "serve", "--data", tmp_path / "other", "--listen", server.address]
    result = run(command, server.address)
    assert result.returncode == 1
    assert result.stderr.startswith(f"rbnb: cannot listen on {server.address}: ")
    assert result.stderr.count("\n") == 1


def test_a_locked_data_folder_is_named_and_its_server_goes_on(server, sink):
    result = run([*RBNB, "serve", "--data", server.data, "--listen", "127.0.0.1:0"], server.address)
    assert result.returncode == 1
    assert result.stderr.startswith(f"rbnb: data folder {server.data} is locked")
    assert result.stderr.count("\n") == 1
    assert sink.sources() == []


def test_the_demo_is_live_and_its_suggested_commands_work(cli, tmp_path):
    with ServerProcess(tmp_path / "demo", command="demo") as demo:
        demo.process.stdout.readline()
        ls, tail, export = (demo.process.stdout.readline().split()[1:] for _ in range(3))
        assert ls[-2:] == tail[-2:] == export[-2:] == ["--server", demo.address]
        assert any("weather/temperature" in line for line in cli(*ls, server=demo.address).lines)
        assert "°C" in cli(*tail, "-n", 1, server=demo.address).out
        assert cli(*export, server=demo.address).status == 0
        assert demo.stop() == ""
        assert demo.process.returncode == 0
    tone = soundfile.info(tmp_path / "tone.wav")
    assert (tone.samplerate, tone.frames) == (48_000, 5 * 48_000)


def test_the_demo_goes_on_in_a_folder_that_it_has_used(tmp_path):
    with ServerProcess(tmp_path, command="demo") as demo:
        assert demo.stop() == ""
        demo.start()
        with rbnb.Sink(demo.address) as sink:
            before = sink.sources("sound")[0].frames.stop
            until(lambda: sink.sources("sound")[0].frames.stop > before)
        assert demo.stop() == ""


def test_a_signal_stops_the_server_cleanly_with_a_websocket_open(tmp_path):
    with ServerProcess(tmp_path, http="127.0.0.1:0") as served:
        with Client(served.url).socket("/api/subscribe?channel=lab/**") as socket:
            socket.recv(30)
            assert served.stop() == ""
        assert served.process.returncode == 0


@pytest.fixture
def serving(cli, monkeypatch):
    """Runs `rbnb serve` in this process, and stops it at once."""
    monkeypatch.setattr(serve, "server_stop_signals", lambda: lambda: True)
    return lambda *arguments: cli("serve", *arguments, server=None)


def test_the_usual_http_port_is_taken_if_it_is_free_and_else_any(serving, server, monkeypatch):
    with rbnb.Server(http="127.0.0.1:0") as other:
        usual, listen = other.url.split("/")[2], server.address
        monkeypatch.setattr(serve, "DEFAULT_HTTP_ADDRESS", usual)
        server.stop()
        _, remark, page = serving("--listen", listen).lines
        assert remark.startswith(f"The page has another port than usual: cannot listen on {usual}")
        assert page.startswith("See the plots at http://127.0.0.1:") and usual not in page
        assert serving("--listen", listen, "--http", usual).error.startswith(
            f"cannot listen on {usual}"
        )
    assert serving("--listen", listen).lines[1:] == [f"See the plots at http://{usual}/"]
    assert usual not in serving("--listen", "127.0.0.1:0").out
    assert serving("--listen", listen, "--http", "off").lines[1:] == []


def test_http_can_be_set_in_the_config_file(serving, tmp_path):
    (tmp_path / "rbnb.toml").write_text('listen = "127.0.0.1:0"\nhttp = "off"')
    assert serving("--config", "rbnb.toml").lines[1:] == []
    assert "See the plots" in serving("--config", "rbnb.toml", "--http", "127.0.0.1:0").out


def test_without_the_extra_the_server_runs_and_says_so(serving, monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    _, remark = serving("--listen", "127.0.0.1:0").lines
    assert remark.startswith("There is no page") and "pip install '.[web]'" in remark
    assert "extra 'web'" in serving("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0").error


def test_http_is_not_opened_to_the_network_by_accident(serving):
    error = serving("--listen", "127.0.0.1:0", "--http", "0.0.0.0:0").error
    assert "open to other machines, and there are no tokens" in error
