"""Starts a cluster of `nats-server` processes with JetStream, on free loopback ports."""

import json
import os
import shutil
import socket
import subprocess
import urllib.request
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from tools.children import RunAborted, until

# Debian installs nats-server in /usr/sbin, which is only on root's PATH.
PROGRAM = shutil.which("nats-server", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class Node:
    """One `nats-server` process, which can be killed and started again on the same ports."""

    def __init__(
        self, folder: Path, ports: list[int], routes: list[int], options: Sequence[str]
    ) -> None:
        self.name = folder.name
        self.port, route, self._monitor = ports
        self.url = f"nats://127.0.0.1:{self.port}"
        self._folder = folder
        self._options = [
            *("--name", self.name, "--addr", "127.0.0.1"),
            *("--port", str(self.port), "--http_port", str(self._monitor)),
            *(("--store_dir", str(folder)) if "--jetstream" in options else ()),
            *options,
        ]
        if len(routes) > 1:
            self._options += [
                *("--cluster_name", "local", "--cluster", f"nats://127.0.0.1:{route}"),
                *("--routes", ",".join(f"nats://127.0.0.1:{each}" for each in routes)),
            ]
        self.start()

    def start(self) -> None:
        if not PROGRAM:
            raise RunAborted(
                "nats-server is missing: install it, as with `apt install nats-server`"
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._folder.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen([PROGRAM, *self._options], stdout=log, stderr=log)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def is_ready(self) -> bool:
        """Return whether the node is healthy. One that has failed to start is started again.

        An outgoing connection of any program may have had one of its ports at that moment.
        """
        if self.process.poll() == 1:
            self.start()
        return bool(self.report("healthz"))

    def report(self, page: str) -> dict[str, Any]:
        """Return a page of the node's HTTP monitoring, or {} if it does not answer with success."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self._monitor}/{page}", timeout=5) as answer:
                return dict(json.load(answer))
        except OSError:
            return {}

    def streams(self) -> dict[str, Any]:
        """Return the node's report on each stream that it holds, by name."""
        return {
            stream["name"]: stream
            for account in self.report("jsz?streams=true").get("account_details", ())
            for stream in account.get("stream_detail", ())
        }


class Nodes:
    """A NATS cluster. Its nodes start at once, and `wait` blocks until they are ready."""

    def __init__(
        self, folder: Path, count: int = 3, options: Sequence[str] = ("--jetstream",)
    ) -> None:
        with ExitStack() as held:
            sockets = (socket.create_server(("127.0.0.1", 0)) for _ in range(3 * count))
            free = [held.enter_context(each).getsockname()[1] for each in sockets]
        self.nodes = [
            Node(folder / f"nats-{n + 1}", free[3 * n : 3 * n + 3], free[1::3], options)
            for n in range(count)
        ]
        self.urls = ",".join(node.url for node in self.nodes)

    def wait(self) -> None:
        until(lambda: all(node.is_ready() for node in self.nodes), "NATS to be ready")

    def leaders(self) -> dict[str, Node]:
        """Return the node that leads each stream, for the streams that have a leader."""
        return {
            name: node
            for node in self.nodes
            for name, stream in node.streams().items()
            if stream.get("cluster", {}).get("leader") == node.name
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for node in self.nodes:
            node.kill()
