"""`rbnb token new`: makes a token, and adds its hash to the server's config."""

import json
import os
from pathlib import Path

import click

from rbnb.cli import options
from rbnb.cli.output import note


@click.group()
def token() -> None:
    """Make tokens, which give rights on sources, contexts and tasks."""


@token.command()
@click.argument("name")
@click.option(
    "--read", multiple=True, metavar="SOURCES", help="Sources that it may read, with their jobs."
)
@click.option("--write", multiple=True, metavar="SOURCES", help="Sources that it may write.")
@click.option(
    "--admin",
    multiple=True,
    metavar="SOURCES",
    help="Sources that it may read, write, resize, clear and delete.",
)
@click.option("--serve", multiple=True, metavar="CONTEXTS", help="Contexts that it may serve.")
@click.option("--call", multiple=True, metavar="CONTEXTS", help="Contexts that it may call.")
@click.option("--submit", multiple=True, metavar="TASKS", help="Tasks for which it may add jobs.")
@click.option("--agent", multiple=True, metavar="TASKS", help="Tasks that it may run as an agent.")
@options.config
def new(name: str, config: Path | None, **rights: tuple[str, ...]) -> None:
    """Print a new token, and add its hash to the config file.

    NAME says whose it is, in the log and the status. Each right takes a name or a pattern such as
    'buoy-*', and can be repeated. '*' leaves out the server's own sources, '_*'. To add or run a
    job, a token must also be able to read the job's channels.
    """
    from rbnb.config.server import parse_config
    from rbnb.config.toml import plain_name, read_text
    from rbnb.model.rights import RIGHTS
    from rbnb.server.auth.authentication import hash_token, new_token

    if not any(rights.values()):
        raise click.UsageError(f"give the token a right: --{', --'.join(RIGHTS)}")
    plain_name(name, "a token's name")
    secret = new_token()
    # JSON's strings and lists are TOML's too.
    lines = [f"[tokens.{name}]", f'hash = "{hash_token(secret)}"']
    for right in filter(rights.get, RIGHTS):
        lines.append(f"{right} = {json.dumps(rights[right], ensure_ascii=False)}")
    table = "\n".join(lines) + "\n"
    parse_config(table, Path("the new token"))  # refuses bad patterns
    if config is None:
        click.echo(f"Add this to the server's config file, and restart it:\n\n{table}", err=True)
    else:
        before = read_text(config, "config file") if config.exists() else ""
        if any(grant.caller.name == name for grant in parse_config(before, config).grants):
            raise click.ClickException(
                f"{config} has a token {name!r}: remove it, or use another name"
            )
        # Leave a blank line after any earlier content.
        addition = "\n" * (bool(before) + (before[-1:] not in "\n")) + table
        parse_config(before + addition, config)
        with config.open("a", encoding="utf-8") as file:
            file.write(addition)
            file.flush()
            os.fsync(file.fileno())
        where = config if before else f"the new file {config}"
        note(f"Added token {name!r} to {where}; restart the server to use it.")
    note("The token is stored nowhere, so keep it now:")
    click.echo(secret)
