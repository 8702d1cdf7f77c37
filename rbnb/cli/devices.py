"""`rbnb devices`: lists this machine's sound devices."""

from dataclasses import asdict

import click

from rbnb.cli import options
from rbnb.cli.output import note, print_json, print_table


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List this machine's sound devices."""
    from rbnb.devices.sound.cards import list_cards

    cards = list_cards()
    if as_json:
        print_json([asdict(card) for card in cards], indent=2)
    elif not cards:
        note("There is no sound device: none is plugged in, or all are in use.")
    else:
        rows = [
            [
                *map(str, (card.number, card.name, card.system, card.inputs, card.outputs)),
                f"{card.rate:.10g} Hz",
                ", ".join(["input"] * card.default_input + ["output"] * card.default_output),
            ]
            for card in cards
        ]
        print_table(["NUMBER", "NAME", "SYSTEM", "INPUTS", "OUTPUTS", "RATE", "DEFAULT"], rows)
