"""One server of a run: a folder, and the processes that serve it one after another."""

import signal
from collections.abc import Callable

import rbnb
from tools.children import PATIENCE_SECONDS, Child, Stuck


class Host:
    def __init__(self, name: str, prepare: Callable[[], Child]) -> None:
        self.name = name
        self.up = False  # so its end is a fault
        self._prepare = prepare
        self._address = ""
        self.child = self._standby = prepare()

    @property
    def address(self) -> str:
        """Empty unless clients may connect: a dead server's port may be someone else's by now."""
        child, address = self.child, self._address
        return "" if child.ended else address

    def start(self) -> None:
        self._address = ""
        self.child, self.up = self._standby, True
        self.child.order("start")
        self._standby = self._prepare()

    def ends(self) -> dict[str, int]:
        """Of its rings. It can be asked before it admits clients."""
        with rbnb.Sink(self.child.served_address()) as sink:
            return {info.name: info.frames.stop for info in sink.sources(timeout=PATIENCE_SECONDS)}

    def admit(self) -> None:
        self._address = self.child.served_address()

    def kill(self) -> None:
        self.up = False
        self.child.kill()
        if self.child.process.returncode != -signal.SIGKILL:
            raise Stuck(self.child.obituary())
