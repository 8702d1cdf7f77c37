"""The generated stubs, and the one place where the model and the proto meet."""

import os

# gRPC's core would write to stderr whenever a server goes away, which rbnb reports by itself.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
