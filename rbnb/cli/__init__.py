"""The command line, `rbnb`. Each command or group of commands has a module of its name.

The commands share `options` (click options), `output` (printing), `lookups` (questions to the
server) and `signals` (stopping cleanly). `demo_sources` simulates the instruments of `rbnb demo`.

A command imports what it needs only when it runs, so that `--help` loads neither numpy nor gRPC.
"""

import errno
import io
import logging
import os
import re
import stat
import sys
import warnings
from importlib import import_module
from typing import NoReturn

import click

import rbnb
from rbnb.cli.output import note, warn
from rbnb.system.processes import treat_break_as_sigterm

# Each is the name of a module here, and of the command in it.
_COMMANDS = (
    "agent",
    "archive",
    "bridge",
    "call",
    "channel",
    "demo",
    "devices",
    "export",
    "import_",
    "jobs",
    "ls",
    "mirror",
    "mqtt",
    "play",
    "plugin",
    "push",
    "record",
    "replay",
    "ring",
    "run",
    "serve",
    "services",
    "status",
    "tail",
    "token",
)

# The server's advice on a busy source is for Python. Each command has its own way out.
_TAKEOVER = re.compile(
    r": close that (?:(?P<writer>one), or pass takeover=True"
    r"|mirror for good and pass takeover=True, or use another name)"
)
_IF_BUSY = {
    "bridge": "choose another source in --to",
    "mqtt": "choose another --source",
    "plugin": "choose another source in --to",
    "push": "choose another --source; --backfill stores old lines beside it",
    "record": "choose another source in --to",
    "replay": "choose another --to; with --keep-times, a window that ends before its newest sample"
    " is stored beside it",
}


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(rbnb.__version__, prog_name="rbnb")
def cli() -> None:
    """A time machine for live instrument data. To see it work, run `rbnb demo`."""


for name in _COMMANDS:
    cli.add_command(getattr(import_module(f"rbnb.cli.{name}"), name))


def main() -> NoReturn:
    """Run the command line. Every failure ends as one line on stderr and a nonzero status."""
    # Without this, gRPC's core would log each failed connection itself.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="rbnb: %(message)s")
    warnings.showwarning = lambda message, *where, **more: warn(message)
    treat_break_as_sigterm()
    try:
        sys.exit(cli.main(_arguments(), prog_name="rbnb", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "rbnb"
        _fail(f"{error.format_message().rstrip('.')} (see `{path} --help`)", error.exit_code)
    except click.ClickException as error:
        _fail(_with_own_advice(error.format_message()))
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except rbnb.Error as error:
        _fail(_with_own_advice(str(error)))
    except OSError as error:
        if _is_broken_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would fail too
            sys.exit(1)
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if os.environ.get("RBNB_DEBUG"):
            raise
        _fail(f"{error!r}; this is a fault in rbnb, and RBNB_DEBUG=1 shows where")


def _arguments() -> list[str]:
    """Return the command line's arguments, to be passed to click explicitly.

    If click read them itself, on Windows it would expand wildcards, and so replace a pattern of
    channels with the names of matching files.
    """
    if sys.platform == "win32":  # Windows shells do not expand `~`
        return [*map(os.path.expanduser, sys.argv[1:])]
    return sys.argv[1:]


def _with_own_advice(message: str) -> str:
    """Replace the advice to take a source over, which no command can, with the command's own."""
    advice = _IF_BUSY.get("".join(sys.argv[1:2]), "write to another source")
    return _TAKEOVER.sub(
        lambda found: f": {'stop that one, or ' * bool(found['writer'])}{advice}", message
    )


def _is_broken_pipe(error: OSError) -> bool:
    """Return whether the reader of stdout has left, which Windows reports as EINVAL.

    click handles the usual EPIPE itself.
    """
    is_einval = (sys.platform, error.errno, error.filename) == ("win32", errno.EINVAL, None)
    return is_einval and stat.S_ISFIFO(os.fstat(1).st_mode)


def _fail(message: str, status: int = 1) -> NoReturn:
    """Print an error message, with any token in it hidden, and exit."""
    # If the option before `--token` lacks its value, it takes `--token` for that value. click then
    # quotes the token as an extra argument.
    note("rbnb: " + re.sub(r"rbnb_[\w-]{43}", "[a token]", message))
    sys.exit(status)
