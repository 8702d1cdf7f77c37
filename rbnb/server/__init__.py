"""The gRPC services and the life cycle of a server."""
