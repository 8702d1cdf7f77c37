"""A real broker on a free loopback port, which it keeps when it is started again."""

import getpass
import socket
import subprocess

from paho.mqtt import client as paho

from tests.processes import need, until


class Mosquitto:
    def __init__(self, folder, *settings):
        need("mosquitto")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.database = folder / "mosquitto.db"
        self._log = folder / "mosquitto.log"
        self._config = folder / "mosquitto.conf"
        lines = [
            f"user {getpass.getuser()}",  # root would become a user who cannot read the folder
            f"listener {self.port} 127.0.0.1",
            "persistence true",
            f"persistence_location {folder}/",
            "set_tcp_nodelay true",
            "log_type all",
            *(settings or ["allow_anonymous true"]),
        ]
        self._config.write_text("\n".join(lines) + "\n")
        self.start()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def acknowledged(self):
        """How many messages subscribers have acknowledged since it started."""
        return self.log.count("Received PUBACK from")

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(["mosquitto", "-c", self._config], stderr=log)
        until(lambda: " running" in self.log or self._process.poll() is not None)
        assert self._process.poll() is None, self.log

    def stop(self):
        self._process.terminate()
        self._process.wait(30)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def publish(self, *messages, qos=1, retain=False):
        """Publish pairs of topic and payload, and wait until the broker has handled them all."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", self.port)
        sent = [client.publish(topic, payload, qos, retain) for topic, payload in messages]
        sent.append(client.publish("$done", qos=1))
        while not all(each.is_published() for each in sent):
            assert client.loop(1) == paho.MQTT_ERR_SUCCESS
        client.disconnect()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
