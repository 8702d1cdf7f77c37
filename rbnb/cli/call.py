"""`rbnb call`: sends a message to a plugin, and prints its answer."""

from __future__ import annotations

import json
import sys
from typing import Any, BinaryIO

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import print_json, printable
from rbnb.cli.tail import channel_fields
from rbnb.model.plurals import counted


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("context")
@click.argument("payload", required=False)
@click.option(
    "--file", type=click.File("rb"), metavar="FILE|-", help="Send its bytes as the payload."
)
@click.option("--all", "everyone", is_flag=True, help="Ask every worker, and print a JSON object.")
@click.option(
    "--timeout", metavar="DURATION", default="30s", show_default=True, help="Or inf, for none."
)
@options.server
def call(
    context: str,
    payload: str | None,
    file: BinaryIO | None,
    everyone: bool,
    timeout: str,
    server: options.Endpoint,
) -> None:
    """Send a message to a plugin, and print its answer.

    CONTEXT may be one worker's address. PAYLOAD is JSON, or else plain text. An answer is printed
    as JSON, except that bytes come as they are, and channels as CSV.
    """
    from rbnb.wire.bus import MAX_PAYLOAD_BYTES

    if file and payload is not None:
        raise click.UsageError("give either PAYLOAD or --file")
    message = file.read(MAX_PAYLOAD_BYTES + 1) if file else _parsed(payload)
    with rbnb.Sink(server) as sink:
        if everyone:
            _print_all(sink.call_all(context, message, timeout=timeout))
        else:
            _print(sink.call(context, message, timeout=timeout))


def _parsed(text: str | None) -> Any:
    """Parse the payload as JSON, or else take it as text.

    Text that looks like broken JSON or a misspelt option is refused, since the plugin might control
    real equipment.
    """
    if text is None:
        return None
    try:
        return json.loads(text, parse_constant=int)  # `int` refuses NaN and Infinity
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[", '"')):
            raise click.UsageError(f"PAYLOAD looks like JSON, and is not: {error}") from None
    if text.startswith("-"):
        raise click.UsageError(f"No such option: {text}")
    return text


def _print(answer: Any) -> None:
    """Print an answer: channels as CSV, bytes raw (escaped on a terminal), and the rest as JSON."""
    from rbnb.formats.save import ExportOptions, write

    on_screen = sys.stdout.isatty()
    if isinstance(answer, rbnb.ChannelMap):
        style = ExportOptions("csv", escape=printable if on_screen else str)
        write([answer], sys.stdout.buffer, style)
    elif not isinstance(answer, bytes):
        print_json(answer)
    elif on_screen:
        lines = answer.decode(errors="backslashreplace").splitlines()
        click.echo("\n".join(printable(line.expandtabs()) for line in lines))
    else:
        sys.stdout.buffer.write(answer)
    sys.stdout.flush()


def _print_all(answers: dict[str, Any]) -> None:
    """Print every worker's answer in one JSON object, and fail if any is an error."""

    def fields(answer: Any) -> dict[str, Any]:
        if isinstance(answer, rbnb.Error):
            return {"error": str(answer)}
        if isinstance(answer, rbnb.ChannelMap):
            return {"channels": channel_fields(answer)}
        return {"bytes" if isinstance(answer, bytes) else "answer": answer}

    print_json({address: fields(answer) for address, answer in answers.items()}, indent=2)
    if failed := sum(isinstance(answer, rbnb.Error) for answer in answers.values()):
        raise click.ClickException(f"{failed} of {counted(len(answers), 'worker')} did not answer")
