"""`rbnb mirror` that ends with its parent: `python -m tools.crash.mirror.process FROM TO`."""

import sys

from rbnb import cli
from tools.children import stop_order


def main(origin: str, destination: str) -> None:
    stop_order()
    sys.argv[1:] = ["mirror", "**", "--from", origin, "--to", destination, "--archive", "all"]
    cli.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
