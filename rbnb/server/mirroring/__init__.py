"""A server's part in a mirror, as its origin or as its destination."""
