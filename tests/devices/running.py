"""A command that records until it is stopped."""

import math
import subprocess

from tests.processes import RBNB, environment, until


class Running:
    def __init__(self, folder, address, *arguments):
        self._log = folder / "stderr"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*RBNB, *map(str, arguments)],
                env=environment(address),
                stdin=subprocess.PIPE,
                stderr=log,
            )

    @property
    def said(self):
        return self._log.read_text("utf-8")

    def wait_for(self, text, times=1):
        until(lambda: self.said.count(text) >= times or self.process.poll() is not None)
        assert text in self.said, self.said

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.communicate()


def stored(sink, source="lab"):
    window = sink.request(f"{source}/**", reference="oldest", duration=math.inf)
    return {name.partition("/")[2]: each.values.tolist() for name, each in window.items()}


def heard(said, text):
    return sum(text in line for line in said)
