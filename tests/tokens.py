"""Tokens for tests. A token's text follows from its name."""

from rbnb.server.auth.tokens import hash_token


def secret(name):
    return f"s3cret-of-{name}"


def tokens(**rights):
    """A config, as in `tokens(reader={"read": ["lab"]})`."""
    return {
        "tokens": {
            name: {"hash": hash_token(secret(name)), **each} for name, each in rights.items()
        }
    }
