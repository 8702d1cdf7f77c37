"""Generate the gRPC stubs from proto/, or with --check, fail if they are out of date.

Generated code demands a runtime at least as new as its generator. So the generator is the oldest
that rbnb supports, and it lives in an environment of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

GENERATOR = "grpcio-tools==1.66.2"
ROOT = Path(__file__).resolve().parent.parent


def generator_python() -> Path:
    environment = ROOT / ".venv-stubs"
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(environment)
    pip = [sys.executable, "-m", "pip", "--python", str(python), "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", GENERATOR], check=True)
    return python


def generate(target: Path) -> None:
    outputs = [f"--{kind}_out={target}" for kind in ("python", "pyi", "grpc_python")]
    # The stubs import each other by the proto's path, so it is mapped to their package.
    mapping = "--proto_path=rbnb/wire=proto/rbnb/v1"
    protoc = [str(generator_python()), "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, mapping, *outputs, "rbnb/wire/rbnb.proto"], cwd=ROOT, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        generate(ROOT)
        return
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        for fresh in Path(folder).rglob("*_pb2*"):
            name = fresh.relative_to(folder)
            if fresh.read_text() != (ROOT / name).read_text():
                sys.exit(f"{name} does not match proto/: run `make stubs`")
    print("The stubs match proto/.")


if __name__ == "__main__":
    main()
