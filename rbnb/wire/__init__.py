"""The gRPC protocol, as far as clients and servers share it.

- `rbnb_pb2` and `rbnb_pb2_grpc` are generated from proto/rbnb/v1/rbnb.proto by `make stubs`.
- `blocks`, `messages`, `admin`, `bus` and `jobs` convert between the model's values and the
  proto's messages.
- `zero_copy` and `templates` speed up large and small blocks, `batching` keeps messages from
  being too small, and `field_count` refuses those that would be too costly to parse.
- `endpoint`, `resolver`, `tls`, `transport` and `failover` set up connections, and `links` makes
  calls from one server to another.
"""

import os

# gRPC's core would write to stderr whenever a server goes away, which rbnb reports by itself.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
