import signal

import pytest
import soundfile

import rbnb
from tests.processes import RBNB, ServerProcess, run, until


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
