"""Lists the sound devices that PortAudio knows, and finds the one that the user means."""

import atexit
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rbnb.model.errors import Error, InvalidArgument, MissingExtra, NotFound
from rbnb.model.timing import plain_rate

Direction = Literal["input", "output"]

# ALSA and Windows put a number into a card's name, which can change when it is plugged in again.
_SLOT = re.compile(r"(?<=hw:)\d+|(?<=\()\d+- ")


@dataclass(frozen=True, slots=True)
class Card:
    """A sound device.

    `system` is PortAudio's host API, such as ALSA, and `rate` its default rate.
    """

    number: int
    name: str
    system: str
    inputs: int
    outputs: int
    rate: float
    default_input: bool
    default_output: bool

    def channels(self, direction: Direction) -> int:
        return self.inputs if direction == "input" else self.outputs

    def is_like(self, other: "Card") -> bool:
        """Whether `other` could be this same device, plugged in again."""
        same_name = _SLOT.sub("", self.name) == _SLOT.sub("", other.name)
        return same_name and (self.system, self.inputs) == (other.system, other.inputs)


def portaudio() -> Any:
    """Import and return the module `sounddevice`. The first import opens every device once."""
    try:
        import sounddevice
    except ImportError:
        raise MissingExtra("sound", "audio") from None
    except OSError as error:
        raise Error(
            f"sound needs the PortAudio library ({error}):"
            " on Debian or Ubuntu, run apt install libportaudio2"
        ) from None
    return sounddevice


def list_cards(*, anew: bool = False) -> list[Card]:
    """Return the devices that PortAudio found when it started.

    `anew` restarts it, to find those plugged in since. That ends every open stream.
    """
    audio = portaudio()
    if anew:
        if audio._initialized:
            audio._terminate()
        audio._initialize()
    return [
        Card(
            number,
            each["name"],
            audio.query_hostapis(each["hostapi"])["name"],
            each["max_input_channels"],
            each["max_output_channels"],
            plain_rate(each["default_samplerate"]),
            number == audio.default.device[0],
            number == audio.default.device[1],
        )
        for number, each in enumerate(audio.query_devices())
    ]


def abandon_portaudio() -> None:
    """Skip PortAudio's shutdown at exit, which would hang since a thread is stuck inside it."""
    atexit.unregister(portaudio()._exit_handler)


def choose(cards: Sequence[Card], wanted: str | None, direction: Direction) -> Card:
    """Find a device by its number, its name or part of its name. With None, take the default."""
    able = [card for card in cards if card.channels(direction)]
    if not able:
        raise NotFound(f"there is no sound {direction}: none is plugged in, or all are in use")
    if wanted is None:
        found = [card for card in able if getattr(card, f"default_{direction}")] or able
    elif wanted.isdecimal() and (numbered := [c for c in cards if str(c.number) == wanted]):
        found = numbered
    else:
        found = _named(able, wanted) or _named(cards, wanted)
    if not found:
        raise NotFound(f"no sound {direction} {wanted!r}; {_hint(able, wanted or '')}")
    if not found[0].channels(direction):
        raise InvalidArgument(f"{found[0].name!r} has no {direction}s; see `rbnb devices`")
    if len(found) > 1:
        several = " or ".join(f"{card.number} ({card.name}, {card.system})" for card in found)
        raise InvalidArgument(f"give --device the number of one sound {direction}: {several}")
    return found[0]


def find_again(card: Card, before: Sequence[Card], now: Sequence[Card]) -> Card | None:
    """Find a device again after the list has changed, or return None if it is still missing.

    A second microphone of the same make must never stand in for one that is still away.
    """
    twins, alike = ([each for each in cards if each.is_like(card)] for cards in (before, now))
    same = [each for each in alike if each.name == card.name]
    if len(same) == 1 and sum(each.name == card.name for each in twins) == 1:
        return same[0]
    if len(alike) != len(twins):
        return None
    known = {each.name for each in twins}
    moved = [each for each in alike if each.name not in known]
    return moved[0] if len(moved) == 1 else alike[twins.index(card)]


def _named(cards: Sequence[Card], wanted: str) -> list[Card]:
    """Return the devices that match a name, by the first of these rules that finds any.

    Their name equals `wanted`; it contains `wanted`; or it and their system contain all its words.
    """
    folded = wanted.casefold()
    whole = [card for card in cards if card.name.casefold() == folded]
    # A short number is a wrong device number, and must not match a name like "hw:1,7".
    if whole or (wanted.isdecimal() and len(wanted) < 3):
        return whole
    words = folded.split()
    return [card for card in cards if folded in card.name.casefold()] or [
        card
        for card in cards
        if all(word in f"{card.name} {card.system}".casefold() for word in words)
    ]


def _hint(cards: Sequence[Card], wanted: str) -> str:
    """Suggest similar names, for the error that no device matches."""

    def is_near(name: str) -> bool:
        parts = [name, *re.findall(r"\w+", name)]
        return any(difflib.get_close_matches(each, parts, cutoff=0.7) for each in tried)

    tried = [] if wanted.isdecimal() else [wanted.casefold(), *wanted.casefold().split()]
    near = [*dict.fromkeys(card.name for card in cards if is_near(card.name.casefold()))][:3]
    return f"did you mean {' or '.join(map(repr, near))}?" if near else "`rbnb devices` lists them"
