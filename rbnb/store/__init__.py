"""Rings, with their cache and archive. Knows no gRPC."""
