"""A Taskbus module: a spectrum in decibels for each packet of int16."""

import numpy as np

import rbnb

module = rbnb.TaskbusModule(
    "spectrum", parameters={"size": 1024}, inputs=["signal"], outputs=["levels"]
)
for packet in module:
    samples = np.frombuffer(packet.data, "<i2")
    bins = np.fft.rfft(samples * np.hanning(len(samples)), module.parameters["size"])
    module.send("levels", 20 * np.log10(np.abs(bins) + 1e-9), path=packet.path)
