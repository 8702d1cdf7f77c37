"""The audit: a read of all that the rings hold at the end of a run.

Each ring is read twice: frame by frame with a subscription, and through the time index with a
request. The two must agree, once the subscription's samples are sorted by time.
"""

import numpy as np

import rbnb
from tools.children import TIMEOUT_SECONDS, RunAborted
from tools.crash.corrections import CORRECTED
from tools.crash.journal import Listed
from tools.crash.observations import AUDIT, Observations
from tools.crash.workload import Samples, digest, received, seen_record


def audit(address: str, observed: Observations, role: str = AUDIT) -> None:
    """Read every ring at `address`, and add its frames to the journal of `role`."""
    with rbnb.Sink(address) as sink:
        for info in sink.sources(timeout=TIMEOUT_SECONDS):
            if info.name == CORRECTED:  # it has checks of its own
                continue
            observed.add(role, Listed(info.name, info.frames.start, info.frames.stop))
            if info.frames:
                _compare(sink, info.name, _follow(sink, info, observed, role), observed)


def _follow(
    sink: rbnb.Sink, info: rbnb.SourceInfo, observed: Observations, role: str
) -> dict[str, Samples]:
    """Subscribe from the ring's oldest frame to its newest, and return all samples by channel."""
    pieces: dict[str, list[Samples]] = {}
    with sink.subscribe(f"{info.name}/**", start="oldest") as stream:
        while frame := stream.get(TIMEOUT_SECONDS):
            seen = seen_record(frame)
            observed.add(role, seen)
            for name, samples in received(frame).items():
                pieces.setdefault(name, []).append(samples)
            if seen.frame >= info.frames[-1]:
                return {
                    name: Samples(*map(np.concatenate, zip(*parts, strict=True)))
                    for name, parts in pieces.items()
                }
    raise RunAborted(f"ring {info.name!r} lists frame {info.frames[-1]}, but does not deliver it")


def _compare(
    sink: rbnb.Sink, ring: str, followed: dict[str, Samples], observed: Observations
) -> None:
    """Record a fault if a request for the whole ring differs from what `_follow` returned."""
    answer = sink.request(f"{ring}/**", reference="oldest", duration="inf", timeout=TIMEOUT_SECONDS)
    requested = {name: each for name, each in received(answer).items() if len(each.values)}
    orders = {name: each.times.argsort(kind="stable") for name, each in followed.items()}
    in_order = {name: Samples(*(own[orders[name]] for own in followed[name])) for name in followed}
    if digest(requested) != digest(in_order):
        observed.faults.append(f"a request differs from a subscription: all of ring {ring!r}")
