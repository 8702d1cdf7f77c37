"""Runs `rbnb mirror`, and exits when its parent does. Arguments: `FROM TO`."""

import sys

from rbnb import cli
from tools.children import stop_event


def main(origin: str, destination: str) -> None:
    stop_event()
    sys.argv[1:] = ["mirror", "**", "--from", origin, "--to", destination, "--archive", "all"]
    cli.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
