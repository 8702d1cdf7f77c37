import json
import sys

import pytest

import rbnb
from rbnb.devices.sound.cards import Card, choose, find_again


def cards(*names):
    return [
        Card(number, name, "ALSA", 2 * (name != "HDMI"), 2, 48000, name == "default", False)
        for number, name in enumerate(names)
    ]


SOME = cards("HDMI", "Zoom H4n (hw:1,0)", "Scarlett 2i2 (hw:7,0)", "sysdefault", "default")


@pytest.mark.parametrize(
    ("wanted", "number"), [(None, 4), ("2", 2), ("zoom", 1), ("2i2 scar", 2), ("DEFAULT", 4)]
)
def test_a_device_is_chosen_by_number_or_part_of_its_name(wanted, number):
    assert choose(SOME, wanted, "input").number == number


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("scarlet2", "did you mean 'Scarlett 2i2"),
        ("7", "no sound input '7'; `rbnb devices` lists them"),
        ("hw:", r"one sound input: 1 \(Zoom.* or 2 \(Scarlett"),
        ("0", "'HDMI' has no inputs"),
        ("hdmi", "'HDMI' has no inputs"),
    ],
)
def test_a_miss_says_what_there_is(wanted, message):
    with pytest.raises(rbnb.Error, match=message):
        choose(SOME, wanted, "input")


@pytest.mark.parametrize(
    ("before", "now", "number"),
    [
        (["Mic (hw:1,0)"], ["HDMI", "Mic (hw:2,0)"], 1),
        (["Mic (hw:1,0)"], ["Mic (hw:1,1)"], None),
        (["Mic (USB)"], ["Mic (2- USB)"], 0),
        (["Mic (hw:1,0)", "Mic (hw:2,0)"], ["Mic (hw:2,0)"], None),
        (["Mic (hw:1,0)", "Mic (hw:2,0)"], ["Mic (hw:1,0)"], 0),
        (["Mic (hw:1,0)", "Mic (hw:2,0)"], ["Mic (hw:2,0)", "Mic (hw:3,0)"], 1),
        (["Mic", "Mic"], ["Mic"], None),
    ],
)
def test_a_device_is_found_again_and_its_twin_is_not(before, now, number):
    found = find_again(cards(*before)[0], cards(*before), cards(*now))
    assert (found and found.number) == number


def test_devices_are_listed(cli, audio):
    header, speakers, *_ = cli("devices", server=None).lines
    assert header.split() == ["NUMBER", "NAME", "SYSTEM", "INPUTS", "OUTPUTS", "RATE", "DEFAULT"]
    assert speakers.split() == ["0", "Speakers", "ALSA", "0", "2", "8000", "Hz", "output"]
    listed = json.loads(cli("devices", "--json", server=None).out)
    assert [each["default_input"] for each in listed] == [False, True, False]


def test_what_is_not_installed_is_named(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    assert "pip install '.[audio]'" in cli("devices", server=None).error
    monkeypatch.delitem(sys.modules, "sounddevice")
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "apt install libportaudio2" in cli("record", "--to", "lab/mic").error
