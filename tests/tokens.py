"""Access tokens for tests. Each token's secret is derived from its name."""

from rbnb.server.auth.authentication import hash_token


def secret(name):
    return f"s3cret-of-{name}"


def tokens(**rights):
    """Return a server config with these tokens, as in `tokens(reader={"read": ["lab"]})`."""
    return {
        "tokens": {
            name: {"hash": hash_token(secret(name)), **each} for name, each in rights.items()
        }
    }
