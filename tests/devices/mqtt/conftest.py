import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rbnb.cli import mqtt as command
from rbnb.devices.mqtt import connection, recorder
from tests.devices.mqtt.mosquitto import Mosquitto
from tests.devices.running import heard
from tests.processes import until


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def record(server, monkeypatch):
    """Runs the command in a thread, and gives what it says."""
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(recorder, "POLL_SECONDS", 0.02)

    @contextmanager
    def record(broker, *arguments, topic="#", status=0):
        said, stop = [], threading.Event()
        monkeypatch.setattr(command, "note", said.append)
        monkeypatch.setattr(command, "stop_signals", lambda: stop.is_set)
        words = ["--broker", broker.address, "--topic", topic, "--source", "lab", *arguments]

        def main():
            try:
                command.mqtt.main([*words, "--server", server.address], standalone_mode=False)
            except SystemExit as ended:
                return ended.code
            return 0

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(main)
            try:
                until(lambda: running.done() or heard(said, "subscribed to"))
                yield said
            finally:
                stop.set()
            assert running.result() == status

    return record
