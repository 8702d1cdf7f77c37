import math
import sys

import pytest

from rbnb.devices.sound import capture
from tests.devices.sound.scripted import ScriptedAudio


@pytest.fixture
def audio(monkeypatch):
    audio = ScriptedAudio()
    monkeypatch.setitem(sys.modules, "sounddevice", audio)
    monkeypatch.setattr(capture, "monotonic", lambda: audio.clock)
    monkeypatch.setattr(capture, "STALL_SECONDS", math.inf)  # a script may wait for a busy machine
    monkeypatch.setattr(capture, "RETRY_SECONDS", 0.001)
    monkeypatch.setattr(capture, "_WATCH_SECONDS", 0.002)
    return audio
