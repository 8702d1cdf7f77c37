"""Reads all that the rings hold at the end: frame by frame, and again through the time index."""

import numpy as np

import rbnb
from tools.children import PATIENCE_SECONDS, Stuck
from tools.crash.evidence import AUDIT, Evidence
from tools.crash.frames import Samples, digest, received, sighting
from tools.crash.journal import Listed


def audit(address: str, evidence: Evidence, role: str = AUDIT) -> None:
    with rbnb.Sink(address) as sink:
        for info in sink.sources(timeout=PATIENCE_SECONDS):
            evidence.add(role, Listed(info.name, info.frames.start, info.frames.stop))
            if info.frames:
                _compare(sink, info.name, _follow(sink, info, evidence, role), evidence)


def _follow(
    sink: rbnb.Sink, info: rbnb.SourceInfo, evidence: Evidence, role: str
) -> dict[str, Samples]:
    pieces: dict[str, list[Samples]] = {}
    with sink.subscribe(f"{info.name}/**", start="oldest") as stream:
        while frame := stream.get(PATIENCE_SECONDS):
            seen = sighting(frame)
            evidence.add(role, seen)
            for name, samples in received(frame).items():
                pieces.setdefault(name, []).append(samples)
            if seen.frame >= info.frames[-1]:
                return {
                    name: Samples(*map(np.concatenate, zip(*parts, strict=True)))
                    for name, parts in pieces.items()
                }
    raise Stuck(f"ring {info.name!r} lists frame {info.frames[-1]}, but does not deliver it")


def _compare(sink: rbnb.Sink, ring: str, followed: dict[str, Samples], evidence: Evidence) -> None:
    answer = sink.request(
        f"{ring}/**", reference="oldest", duration="inf", timeout=PATIENCE_SECONDS
    )
    requested = {name: each for name, each in received(answer).items() if len(each.values)}
    if digest(requested) != digest(followed):
        evidence.faults.append(f"a request differs from a subscription: all of ring {ring!r}")
