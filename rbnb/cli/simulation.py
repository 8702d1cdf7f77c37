"""The made-up instruments of `rbnb demo`: a weather station and a microphone."""

import math
import time
from contextlib import ExitStack
from typing import Self

import numpy as np

import rbnb

_WEATHER_RATE = 5
_SOUND_RATE = 48_000
_SOUND_FRAME = 2_400


class Simulation:
    """Each instrument starts with some history, so that there is a past to ask for."""

    def __init__(self, server: rbnb.Server) -> None:
        self._random = np.random.default_rng()
        self._sources = ExitStack()
        self._weather = self._open(server, "weather", max_age="24h")
        self._weather.register("temperature", unit="°C")
        self._weather.register("pressure", unit="hPa")
        self._weather.register("wind", unit="m/s", description="Towards the east and the north")
        self._sound = self._open(server, "sound", max_age="10min")
        self._sound.register("mic", description="A tone that sweeps around 440 Hz")
        self._weather_start = self._start(server, "weather", history=600)
        self._sound_start = self._start(server, "sound", history=30)
        self._readings = self._samples = 0
        self.catch_up()
        self._weather.sync()
        self._sound.sync()

    def catch_up(self) -> None:
        """Flush all that the instruments would have measured by now."""
        now = time.time()
        while (moment := self._weather_start + self._readings / _WEATHER_RATE) <= now:
            self._weather.flush(self._reading(moment), time=moment)
            self._readings += 1
        while self._sound_start + (self._samples + _SOUND_FRAME) / _SOUND_RATE <= now:
            start = None if self._samples else self._sound_start
            self._sound.flush({"mic": self._tone()}, rate=_SOUND_RATE, time=start)
            self._samples += _SOUND_FRAME

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._sources.close()

    def _open(self, server: rbnb.Server, name: str, max_age: str) -> rbnb.Source:
        source = rbnb.Source(name, server, tls=False, max_age=max_age, takeover=True)
        return self._sources.enter_context(source)

    def _start(self, server: rbnb.Server, name: str, history: float) -> float:
        """A data folder that is used again already has some of the history."""
        with rbnb.Sink(server, tls=False) as sink:
            newest = sink.sources(name)[0].newest
        held = 0 if newest is None else int(newest.astype(np.int64)) / 1e9
        return max(time.time() - history, held + 0.001)

    def _reading(self, moment: float) -> dict[str, object]:
        noise = self._random.normal(size=4)
        reading: dict[str, object] = {
            "temperature": round(18 + 3 * math.sin(moment / 60) + 0.05 * noise[0], 2),
            "pressure": round(1013 + 2 * math.sin(moment / 300) + 0.02 * noise[1], 2),
            "wind": np.round([3 + noise[2], 1 + noise[3]], 1),
        }
        if noise[2] > 2:
            reading["event"] = "gust from the west"
        return reading

    def _tone(self) -> np.ndarray:
        seconds = (self._samples + np.arange(_SOUND_FRAME)) / _SOUND_RATE
        phase = 2 * np.pi * 440 * seconds + 600 * np.sin(seconds)
        hiss = self._random.normal(0, 100, _SOUND_FRAME)
        return np.asarray(8000 * np.sin(phase) + hiss, np.int16)
