"""Small programs for bridges to run. They share no code with rbnb, and start in a few ms."""

import json
import sys
import textwrap
from pathlib import Path

import numpy as np

T0 = 1_700_000_000

_PRELUDE = f"""#!{sys.executable} -S
import os, signal, struct, sys, time
args = dict(each[2:].partition("=")[::2] for each in sys.argv[1:])
MAGIC, CONTROL = bytes.fromhex("3c5a7e69"), 0xFFFFFFFF
read = sys.stdin.buffer.read

def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()

def packet(pin, data, path=1):
    subject = int(args[pin]) if isinstance(pin, str) else pin
    return struct.pack("<4sIII", MAGIC, subject, path, len(data)) + data

def send(pin, data, path=1):
    write(packet(pin, data, path))

def packets(quit=b"function=quit;"):
    while True:
        magic, subject, path, length = struct.unpack("<4sIII", read(16))
        assert magic == MAGIC
        data = read(length)
        if subject == CONTROL and quit in data:
            return
        yield subject, path, data

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.005)
"""

ECHO = "for _, path, data in packets(): send('out', data, path)"
KEEP = "open('got', 'wb').write(read())"


def program(path, code):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_PRELUDE + textwrap.dedent(code))
    path.chmod(0o755)
    return path


def module(path, code, inputs=("in",), outputs=("out",), **parameters):
    """Write a Taskbus module and its descriptor. Its function has the same name as its file."""
    path = program(path, code)
    fields = {
        "parameters": {name: {"default": value} for name, value in parameters.items()},
        "input_subjects": {pin: {"type": "byte"} for pin in inputs},
        "output_subjects": {pin: {"type": "byte"} for pin in outputs},
    }
    path.with_name(f"{path.name}.json").write_text(json.dumps({path.name: fields}))
    return path


def held(sink, channel):
    return sink.request(channel, start=0, end=2**32)[channel]


def values(sink, channel):
    return held(sink, channel).values.tolist()


def seconds(sink, channel):
    """Return a channel's times, in seconds since `T0`."""
    return ((held(sink, channel).times.view(np.int64) - T0 * 10**9) / 1e9).tolist()


def fill(source, name, samples):
    """Store each sample as a frame of its own, one second apart from `T0` on."""
    for number, sample in enumerate(samples):
        source.flush({name: sample}, time=T0 + number)
    source.sync()
