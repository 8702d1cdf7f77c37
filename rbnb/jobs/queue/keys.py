"""The keys under which the archive keeps jobs, their output, and the triggers' checkpoints."""

import struct

# A key's first byte says what kind of record it has.
JOBS, LAST_JOB, OUTPUTS, TRIGGERS = b"J", b"N", b"O", b"T"
# Up to when late frames have been compared with jobs. It is kept like a trigger with no name.
LATE_FRAMES = TRIGGERS + b"\0\0"

_JOB = struct.Struct(">cQ")  # kind, job id
_OUTPUT = struct.Struct(">cQII")  # kind, job id, attempt, number of the piece of output
_DESCRIPTIONS = {
    JOBS: "job {job}",
    LAST_JOB: "the id of the last job",
    OUTPUTS: "the output of job {job}",
    TRIGGERS: "the place of a trigger",
}


def job(job_id: int) -> bytes:
    return _JOB.pack(JOBS, job_id)


def job_id(key: bytes | memoryview) -> int:
    """Return the job's id in the key of a job, or of its output."""
    return int.from_bytes(key[1 : _JOB.size], "big")


def outputs(job_id: int, attempt: int | None = None) -> bytes:
    """Return the prefix of the keys of a job's output, or of one attempt's."""
    return _JOB.pack(OUTPUTS, job_id) + (b"" if attempt is None else attempt.to_bytes(4, "big"))


def output(job_id: int, attempt: int, number: int) -> bytes:
    return _OUTPUT.pack(OUTPUTS, job_id, attempt, number)


def output_place(key: bytes) -> tuple[int, int]:
    """Return the attempt and the piece's number in a key of output."""
    return _OUTPUT.unpack(key)[2:]


def trigger(name: str, source: str | None = None) -> bytes:
    """Return a checkpoint's key or, with no source, the prefix of all the trigger's keys.

    No checkpoint's key is a prefix of another.
    """
    return TRIGGERS + (f"{name}\0" if source is None else f"{name}\0{source}\0").encode()


def trigger_source(key: bytes) -> str:
    return key.split(b"\0")[1].decode()


def describe(key: bytes) -> str:
    """Name a record for a report of damage, or return "" if the key is not one of this module's."""
    return _DESCRIPTIONS.get(key[:1], "").format(job=job_id(key))
