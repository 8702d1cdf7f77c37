"""Keeps a sound input open, through unplugging and stalls, and queues the buffers that it delivers.

- PortAudio's thread only copies into the queue. A buffer that does not fit is dropped, and the next
  one that fits says why samples were lost.
- Closing and opening a device can hang, so a separate thread does both. The queued buffers can
  be stored meanwhile.
"""

import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rbnb.devices.sound.cards import Card, abandon_portaudio, find_again, list_cards, portaudio
from rbnb.model.errors import InvalidArgument

BUFFER_SECONDS = 0.05
QUEUE_BYTES = 32 << 20
STALL_SECONDS = 3.0  # a device that delivers nothing for this long is reopened
RETRY_SECONDS = 0.5

_LATENCY_SECONDS = 0.25
_WATCH_SECONDS = 0.05
_CLOSE_SECONDS = 2.0
# How far the device's rate may be from the one asked for: about the error of its crystal.
_RATE_TOLERANCE = 1e-4


class CaptureFormat(NamedTuple):
    """The rate, number of channels and sample type to record. "int24" is stored as int32."""

    rate: float
    channels: int
    sample_type: str

    @property
    def dtype(self) -> str:
        return "int32" if self.sample_type == "int24" else self.sample_type

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.channels == 1 else (self.channels,)

    @property
    def attributes(self) -> dict[str, int]:
        return {"bits": int(self.sample_type[3:])} if self.dtype == "int32" else {}

    @property
    def buffer_samples(self) -> int:
        return max(round(self.rate * BUFFER_SECONDS), 1)

    @property
    def bytes_a_second(self) -> float:
        return self.rate * self.channels * np.dtype(self.dtype).itemsize

    def values(self, data: bytes) -> np.ndarray:
        """Convert a buffer's bytes to samples.

        PortAudio delivers 24 bits at the top of an int32.
        """
        values = np.frombuffer(data, self.dtype).reshape(-1, *self.shape)
        return np.asarray(values >> 8) if self.sample_type == "int24" else values

    def __str__(self) -> str:
        channels = {1: "mono", 2: "stereo"}.get(self.channels, f"{self.channels} channels")
        return f"{self.rate:.10g} Hz, {channels}, {self.sample_type}"


class CardBuffer(NamedTuple):
    """One buffer of samples, as the sound card delivered it."""

    data: bytes
    samples: int
    arrival: float  # by the monotonic clock
    cause: str = ""  # why samples were lost just before it, if any were


class Capture:
    """An open sound input, and the queue of its buffers.

    `away` is true while the device is unplugged or stalled. The constructor opens the device, so
    that an unusable one is refused before anything else is done.
    """

    def __init__(
        self, card: Card, cards: Sequence[Card], fmt: CaptureFormat, say: Callable[[str], object]
    ) -> None:
        if fmt.channels > card.inputs:
            raise InvalidArgument(
                f"--channels is {fmt.channels}, but {card.name!r} has only {card.inputs}"
            )
        self.card, self.fmt = card, fmt
        self.away = False
        self._cards, self._say = cards, say
        self._audio = portaudio()
        self._queue: SimpleQueue[CardBuffer] = SimpleQueue()
        self._cause = ""  # why samples have been lost since the last queued buffer, if any have
        self._delivered = 0  # buffers so far, to notice a stall
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="rbnb-sound", daemon=True)
        try:
            self._stream = self._open(card)
        except (self._audio.PortAudioError, OverflowError) as error:
            own = f"; its own rate is {card.rate:.10g} Hz" * (fmt.rate != card.rate)
            raise InvalidArgument(
                f"cannot record from {card.name!r} at {fmt}: {error.args[0]}{own}"
            ) from None
        # PortAudio settles for a rate that is near, which would shift every frequency.
        if abs((actual := self._stream.samplerate) / fmt.rate - 1) > _RATE_TOLERANCE:
            self._stream.close()
            raise InvalidArgument(
                f"{card.name!r} would run at {actual:.10g} Hz, not {fmt.rate:.10g} Hz:"
                f" give --rate {actual:.10g}"
            )

    def get(self, timeout: float) -> CardBuffer | None:
        try:
            return self._queue.get(timeout=timeout)
        except Empty:
            return None

    def start(self) -> None:
        try:
            self._stream.start()
        except self._audio.PortAudioError as error:
            raise InvalidArgument(f"cannot start {self.card.name!r}: {error.args[0]}") from None
        self._watcher.start()

    def close(self) -> None:
        """Stop capturing. The buffers that are queued can still be taken with `get`."""
        if self._closing.is_set():
            return
        self._closing.set()
        if self._watcher.ident is None:
            self._stream.close()
            return
        self._watcher.join(_CLOSE_SECONDS)
        if self._watcher.is_alive():
            abandon_portaudio()

    def _open(self, card: Card) -> Any:
        return self._audio.RawInputStream(
            device=card.number,
            samplerate=self.fmt.rate,
            channels=self.fmt.channels,
            dtype=self.fmt.dtype,
            blocksize=self.fmt.buffer_samples,
            latency=_LATENCY_SECONDS,
            dither_off=True,
            callback=self._on_buffer,
        )

    def _on_buffer(self, memory: Any, samples: int, time: object, status: Any) -> None:
        """Queue a buffer. This is PortAudio's callback, so it must never wait."""
        self._delivered += 1
        if status.input_overflow:
            self._cause = self._cause or "the device overflowed"
        if self._queue.qsize() * len(data := bytes(memory)) >= QUEUE_BYTES:
            self._cause = self._cause or "the recorder fell behind"
        elif samples and not self._closing.is_set():
            self._queue.put(CardBuffer(data, samples, monotonic(), self._cause))
            self._cause = ""

    def _watch(self) -> None:
        """Reopen the device whenever it goes away or stalls, until the capture is closed."""
        while trouble := self._await_trouble():
            if not self.away:
                self._say(f"{self.card.name!r} {trouble}; waiting for it to return")
            self.away = True
            self._stream.close()
            self._cause = self._cause or f"the device {trouble}"
            while not self._reopen():
                if self._closing.wait(RETRY_SECONDS):
                    return
        self._stream.close()

    def _await_trouble(self) -> str:
        """Wait until the device fails, and return how, or "" once the capture is closed.

        Idle time is added up from this loop's waits, and not read from the clock, so that a pause
        of the whole process does not look like a stall.
        """
        seen, idle = self._delivered, 0.0
        while not self._closing.wait(_WATCH_SECONDS):
            if self._delivered != seen:
                seen, idle, self.away = self._delivered, 0.0, False
            if not self._stream.active:
                return "went away"
            if (idle := idle + _WATCH_SECONDS) > STALL_SECONDS:
                return "stalled"
        return ""

    def _reopen(self) -> bool:
        try:
            if card := find_again(self.card, self._cards, list_cards(anew=True)):
                self._stream = self._open(card)
                self._stream.start()
        except self._audio.PortAudioError:
            return False
        return card is not None
