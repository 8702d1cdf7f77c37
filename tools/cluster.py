"""Three NATS nodes and two rbnb servers on loopback, to try a cluster: `make cluster`."""

import argparse
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tools.children import Child, RunAborted
from tools.nats_nodes import Nodes


def run(folder: Path, ports: list[int]) -> None:
    with Nodes(folder) as nats, ExitStack() as stack:
        nats.wait()
        servers = []
        for number, port in enumerate(ports, 1):
            stem = folder / f"rbnb-{number}"
            options = ["--listen", f"127.0.0.1:{port}", "--http", "127.0.0.1:0", "--data", stem]
            servers.append(server := Child(stem, "rbnb", "serve", "--cluster", nats.urls, *options))
            stack.callback(server.kill)
            server.served_address()
        addresses = [server.served_address() for server in servers]
        for node in nats.nodes:
            print(f"{node.name} is at {node.url}, as process {node.process.pid}")
        for server, address in zip(servers, addresses, strict=True):
            page = server.lines()[-1].rpartition(" ")[2]
            print(f"{server.name} is at {address} and {page}, as process {server.process.pid}")
        print(f"Their data and logs are in {folder}, until Ctrl-C. Kill any one of them, and try:")
        print(f"  export RBNB_SERVER={','.join(addresses)}\n  rbnb status", flush=True)
        while True:
            time.sleep(60)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.cluster", description=__doc__)
    parser.add_argument("--ports", type=int, nargs="+", default=[0, 0], help="one for each server")
    ports = parser.parse_args().ports
    # Turn SIGTERM into an exception, so that the children are ended on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="rbnb-cluster-") as folder, suppress(KeyboardInterrupt):
        try:
            run(Path(folder), ports)
        except RunAborted as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
