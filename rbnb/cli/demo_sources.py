"""The simulated instruments of `rbnb demo`: a weather station, and a microphone with a spectrum."""

import math
import time
from contextlib import ExitStack
from typing import Self

import numpy as np

import rbnb

_WEATHER_RATE = 5  # readings a second
_SOUND_RATE = 48_000  # samples a second
_SOUND_FRAME = 2_400  # samples in a frame
_FRAME_RATE = _SOUND_RATE / _SOUND_FRAME
_SPECTRUM_BINS = 200
_CHIME_FRAMES = 140  # frames from one stroke of the chime to the next
_CHIME_PITCHES = (1320, 1760, 2640, 1980)  # in Hz


class Simulation:
    """Writes the sources `weather` and `sound`. Each starts with some history to look at."""

    def __init__(self, server: rbnb.Server) -> None:
        self._random = np.random.default_rng()
        self._sources = ExitStack()
        self._weather = weather = self._open(server, "weather", max_age="24h")
        weather.register("temperature", unit="°C")
        weather.register("pressure", unit="hPa")
        directions = "Towards the east and the north"
        weather.register("wind", unit="m/s", description=directions, attributes={"plot": 3})
        weather.register("event", dtype="text", attributes={"plot": 4})
        self._sound = sound = self._open(server, "sound", max_age="10min")
        tone = "A tone that sweeps around 440 Hz, and a chime"
        sound.register("mic", description=tone, attributes={"plot": 1})
        bins = {"bin_width": _FRAME_RATE, "bin_unit": "Hz"}
        sound.register("spectrum", unit="dB", attributes={"plot": 2, **bins})
        self._weather_start = self._start(server, "weather", history=1800)
        self._sound_start = self._start(server, "sound", history=60)
        self._readings = self._frames = 0
        self._wind, self._gusty = np.zeros(2), False
        self._taper = np.hanning(_SOUND_FRAME)
        self.catch_up()
        weather.sync()
        sound.sync()

    def catch_up(self) -> None:
        """Flush all that the instruments would have measured by now."""
        now = time.time()
        while (moment := self._weather_start + self._readings / _WEATHER_RATE) <= now:
            self._weather.flush(self._reading(moment), time=moment)
            self._readings += 1
        while self._sound_start + (self._frames + 1) * _SOUND_FRAME / _SOUND_RATE <= now:
            start, samples = None if self._frames else self._sound_start, self._tone()
            frame = rbnb.ChannelMap()
            frame.put("mic", samples, rate=_SOUND_RATE, time=start)
            frame.put("spectrum", self._spectrum(samples), rate=_FRAME_RATE, time=start)
            self._sound.flush(frame)
            self._frames += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._sources.close()

    def _open(self, server: rbnb.Server, name: str, max_age: str) -> rbnb.Source:
        source = rbnb.Source(name, server, tls=False, max_age=max_age, takeover=True)
        return self._sources.enter_context(source)

    def _start(self, server: rbnb.Server, name: str, history: float) -> float:
        """Return the first new sample's time: `history` seconds ago, or after the ring's last."""
        with rbnb.Sink(server, tls=False) as sink:
            newest = sink.sources(name)[0].newest
        held = 0 if newest is None else int(newest.astype(np.int64)) / 1e9
        return max(time.time() - history, held + 0.001)

    def _reading(self, moment: float) -> dict[str, object]:
        """Return the weather at one time, with an event when a gust begins or ends."""
        noise = self._random.normal(size=4)
        self._wind = 0.9 * self._wind + 0.3 * noise[2:]
        swell = 2 * math.sin(moment / 2.1)
        wind = np.round(self._wind + np.array([4 + swell, 0.4 * swell]), 2)
        reading: dict[str, object] = {
            "temperature": round(18 + 3 * math.sin(moment / 60) + 0.05 * noise[0], 2),
            "pressure": round(1013 + 2 * math.sin(moment / 300) + 0.02 * noise[1], 2),
            "wind": wind,
        }
        if wind[0] < 3 if self._gusty else wind[0] > 5.5:
            self._gusty = not self._gusty
            gust = f"gust from the west, {wind[0]:.1f} m/s"
            reading["event"] = gust if self._gusty else "the wind has dropped"
        return reading

    def _tone(self) -> np.ndarray:
        """Return the next frame of sound: a sweeping tone, a fading chime, and some noise."""
        indices = np.arange(_SOUND_FRAME, dtype=np.int64) + self._frames * _SOUND_FRAME
        seconds = indices / _SOUND_RATE
        phase = 2 * np.pi * 440 * seconds + 1200 * np.sin(seconds)
        loudness = 4500 + 2500 * np.sin(0.6 * seconds)
        tone = loudness * (np.sin(phase) + 0.2 * np.sin(2 * phase) + 0.05 * np.sin(3 * phase))
        pitch = _CHIME_PITCHES[self._frames // _CHIME_FRAMES % len(_CHIME_PITCHES)]
        since = indices % (_CHIME_FRAMES * _SOUND_FRAME) / _SOUND_RATE
        chime = 14_000 * np.exp(-2.5 * since) * np.sin(2 * np.pi * pitch * since)
        return np.asarray(tone + chime + self._random.normal(0, 100, _SOUND_FRAME), np.int16)

    def _spectrum(self, samples: np.ndarray) -> np.ndarray:
        """Return the spectrum as a run of one sample, in dB below full scale."""
        amplitudes = np.abs(np.fft.rfft(samples * self._taper))[np.newaxis, :_SPECTRUM_BINS]
        return np.asarray(20 * np.log10(amplitudes / (_SOUND_FRAME / 4 * 2**15) + 1e-9), np.float32)
