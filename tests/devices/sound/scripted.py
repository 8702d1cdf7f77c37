"""Stands in for `sounddevice`, for the faults that a virtual card cannot be made to have."""

import threading
import time
from types import SimpleNamespace

import numpy as np

RATE = 8000
MIC = "USB Mic: Audio (hw:1,0)"
# The card's clock starts this far back, so that a script need not wait for it.
AGO = 100


def card(name, inputs=2, outputs=0):
    return {
        "name": name,
        "hostapi": 0,
        "max_input_channels": inputs,
        "max_output_channels": outputs,
        "default_samplerate": float(RATE),
    }


class ScriptedAudio:
    """Each input stream that is opened is passed to the next function in `scripts`."""

    class PortAudioError(Exception):
        pass

    def __init__(self):
        self.plugged = [card("Speakers", 0, 2), card(MIC), card("Line In")]
        self.default = SimpleNamespace(device=(1, 0))
        self.scripts, self.inputs, self.outputs = [], [], []
        self.clock = time.monotonic() - AGO
        self.taken = 0
        self._initialize()

    def _initialize(self):
        self._initialized, self._known = 1, list(self.plugged)

    def _terminate(self):
        self._initialized = 0

    def query_devices(self):
        return self._known

    def query_hostapis(self, number):
        return {"name": "ALSA"}

    def RawInputStream(self, device, **options):
        if self._known[device] not in self.plugged or not self.scripts:
            raise self.PortAudioError("Device unavailable", -9985)
        self.inputs.append(Input(self, self._known[device]["name"], **options))
        return self.inputs[-1]

    def OutputStream(self, samplerate, **options):
        if samplerate < 1000:
            raise self.PortAudioError("Invalid sample rate", -9997)
        self.outputs.append(Output(samplerate))
        return self.outputs[-1]


class Input:
    def __init__(self, audio, name, callback, **options):
        self.name, self.active = name, False
        self.samplerate = RATE if abs(options["samplerate"] - RATE) < 80 else options["samplerate"]
        self._audio, self._callback, self._options = audio, callback, SimpleNamespace(**options)

    def start(self):
        self.active = True
        threading.Thread(target=self._audio.scripts.pop(0), args=[self], daemon=True).start()

    def close(self):
        self.active = False

    def deliver(self, seconds, *, overflow=False, value=None):
        """Deliver a buffer. Each sample's value is its number, unless `value` is given."""
        audio, options = self._audio, self._options
        size = options.blocksize
        for number in range(round(seconds * options.samplerate / size)):
            values = np.arange(audio.taken, audio.taken + size) if value is None else [value] * size
            audio.taken += size
            audio.clock += size / options.samplerate
            data = np.repeat(values, options.channels).astype(options.dtype).tobytes()
            status = SimpleNamespace(input_overflow=overflow and not number)
            self._callback(data, size, None, status)

    def miss(self, seconds):
        self._audio.clock += seconds
        self._audio.taken += round(seconds * self._options.samplerate)


class Output:
    latency = 0.3

    def __init__(self, rate):
        self.rate, self.written, self.dry = rate, [], False

    def write(self, sound):
        self.written.append(sound)
        dry, self.dry = self.dry, False
        return dry

    @property
    def sound(self):
        return np.concatenate(self.written)

    def start(self):
        pass

    stop = close = start
