"""Plays a channel on a sound output, from a window of the past or live."""

from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Any

import numpy as np

import rbnb
from rbnb.devices.sound.cards import Card, portaudio
from rbnb.devices.sound.levels import to_unit_scale
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.series import by_version, timing_of
from rbnb.model.times import SECOND, format_time
from rbnb.model.timing import Run, Timing, time_in

LONGEST_SILENCE_SECONDS = 2.0  # a longer gap in stored sound is cut to this
MAX_LAG_SECONDS = 0.5  # how far live sound may fall behind before frames are skipped

_LATENCY_SECONDS = 0.3
# Live sound starts this much late, so that the next frame can be late without a dropout.
_CUSHION_SECONDS = 0.2
# The length of one write to the device. It is short, since Ctrl-C must wait for a write to end.
_WRITE_SECONDS = 0.1


def check_playable(info: rbnb.ChannelInfo) -> None:
    """Refuse a channel that does not hold numbers at a rate."""
    if info.dtype in STRING_DTYPES:
        raise rbnb.InvalidArgument(f"{info.name!r} holds {info.dtype}, and only numbers can play")
    if info.samples and info.rate is None:
        raise _no_rate(info.name)


class Player:
    """Plays series on one sound output.

    The device is opened for the first samples, and again whenever their rate or tracks change.
    """

    def __init__(self, card: Card, gain: float, say: Callable[[str], object]) -> None:
        self.seconds = 0.0  # of samples played
        self.gaps = self.skipped = 0
        self._card, self._gain, self._say = card, gain, say
        self._audio = portaudio()
        self._stream: Any = None
        self._rate, self._tracks = 0.0, 0
        self._last_run: Run | None = None
        self._said: set[str] = set()

    def play_window(self, series: Iterable[rbnb.Series]) -> None:
        """Play stored series to their end, with a silence of limited length for each gap."""
        for each in series:
            if each.truncated and not self.seconds:
                self._say_once("expired", "the ring has dropped the start of the window")
            for run, sound, missing in self._runs(each):
                if missing is not None:
                    cut = missing > LONGEST_SILENCE_SECONDS
                    self._report_gap(run, missing, f", cut to {LONGEST_SILENCE_SECONDS:g} s" * cut)
                    self._pause(min(missing, LONGEST_SILENCE_SECONDS))
                self._play(sound)
        if self._stream is not None:
            # Some drivers drop their buffer when they stop, and hold back one that is not full.
            self._pause(self._stream.latency)
            self._stream.stop()

    def play_live(self, frames: Iterable[rbnb.ChannelMap], old_frames: range) -> None:
        """Play the frames of a monitor, which bounds the delay by skipping frames.

        A monitor first delivers the newest stored frame, which is old and is not played.
        `old_frames` are the frames that the ring held before the monitor began.
        """
        ran_dry, last_write = True, monotonic()
        for number, frame in enumerate(frames):
            (series,) = frame.values()
            if not number and frame.frames and frame.frames[0] in old_frames:
                continue
            if frame.skipped != 0:  # None means an unknown number
                self.skipped += frame.skipped or 0
                self._last_run = None
                self._say_once("skipped", "skipping ahead, to stay live")
            for run, sound, missing in self._runs(series):
                if missing is not None:
                    self._report_gap(run, missing)
                if ran_dry or monotonic() - last_write > self._stream.latency:
                    self._pause(_CUSHION_SECONDS)
                elif missing is not None:
                    self._pause(min(missing, _CUSHION_SECONDS))
                ran_dry, last_write = self._play(sound), monotonic()

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def _runs(self, series: rbnb.Series) -> Iterator[tuple[Run, np.ndarray, float | None]]:
        """Yield each run, its sound, and the seconds of the gap before it, or None for no gap.

        The device is reopened first if the run has another rate or number of tracks.
        """
        if not len(series):
            return
        sound, start = np.concatenate([*map(self._sound, by_version(series))]), 0
        for run in timing_of(series).segments:
            if not isinstance(run, Run):
                raise _no_rate(series.name)
            last, missing = self._last_run, None
            if last and Timing([last, run]).gaps():
                missing = max(time_in(run, 0) - time_in(last, last.count), 0) / SECOND
            if (float(run.rate), sound.shape[1]) != (self._rate, self._tracks):
                self._open(float(run.rate), sound.shape[1])
            self._last_run = run
            yield run, sound[start : start + run.count], missing
            start += run.count

    def _sound(self, series: rbnb.Series) -> np.ndarray:
        """Convert a series to the floats that the device takes, with the gain applied."""
        scaled = to_unit_scale(series.values, series.attributes)
        if (tracks := scaled.shape[1]) > (outputs := self._card.outputs):
            self._say_once("tracks", f"playing the first {outputs} of its {tracks:,} tracks")
        sound = np.nan_to_num(scaled[:, :outputs], posinf=0, neginf=0) * self._gain
        if (peak := np.abs(sound).max()) > 1:
            fit = self._gain / peak
            self._say_once("clipped", f"samples past full scale are clipped; try --gain {fit:.2g}")
        return np.ascontiguousarray(sound.clip(-1, 1), np.float32)

    def _open(self, rate: float, tracks: int) -> None:
        if self._stream is not None:
            self._stream.stop()
            self._stream.close()
            self._stream = None
        try:
            self._stream = self._audio.OutputStream(
                device=self._card.number,
                samplerate=rate,
                channels=tracks,
                dtype="float32",
                latency=_LATENCY_SECONDS,
                dither_off=True,
            )
            self._stream.start()
        except self._audio.PortAudioError as error:
            raise rbnb.Error(
                f"{self._card.name!r} cannot play at {rate:.10g} Hz: {error.args[0]}"
            ) from None
        self._rate, self._tracks = rate, tracks

    def _play(self, sound: np.ndarray) -> bool:
        """Write sound in short parts, and return whether the device had run out of sound."""
        ran_dry, step = False, max(round(self._rate * _WRITE_SECONDS), 1)
        for start in range(0, len(sound), step):
            ran_dry |= self._write(part := sound[start : start + step])
            self.seconds += len(part) / self._rate
        return ran_dry

    def _pause(self, seconds: float) -> None:
        self._write(np.zeros((round(seconds * self._rate), self._tracks), np.float32))

    def _write(self, sound: np.ndarray) -> bool:
        try:
            return bool(self._stream.write(sound))
        except self._audio.PortAudioError as error:
            raise rbnb.Error(f"{self._card.name!r} went away: {error.args[0]}") from None

    def _report_gap(self, run: Run, seconds: float, remark: str = "") -> None:
        self.gaps += 1
        self._say(f"a gap of {seconds:,.2f} s before {format_time(time_in(run, 0))}{remark}")

    def _say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._say(text)


def _no_rate(name: str) -> rbnb.Error:
    return rbnb.InvalidArgument(
        f"{name!r} has no rate, so it cannot be played: its samples each have a time of their own"
    )
