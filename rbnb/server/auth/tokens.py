"""Authentication: makes and hashes tokens, and finds the caller that a token belongs to.

Both gRPC and HTTP use this, so it knows neither protocol. Only hashes of tokens are kept, and no
error message repeats what a client presented.
"""

import hashlib
import hmac
import secrets
from collections.abc import Sequence

from rbnb.model.errors import Denied, with_hint
from rbnb.model.rights import NOT_ON_SOURCES, Caller, Grant


def new_token() -> str:
    """Return a new token. It is random enough that a fast, unsalted hash stores it safely."""
    return f"rbnb_{secrets.token_urlsafe(32)}"


def hash_token(token: str) -> str:
    return f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"


class Authenticator:
    """Identifies callers by their tokens. With no grants, anyone may do anything."""

    def __init__(self, grants: Sequence[Grant]) -> None:
        self._grants = grants
        rights = {right: ["*"] for right in NOT_ON_SOURCES}
        self._anyone = Caller("", {"admin": ["*", "_*"], **rights})

    def identify(self, authorization: str | None) -> Caller:
        """Return the caller for an `authorization` header of gRPC or HTTP, or raise `Denied`."""
        if not self._grants:
            return self._anyone
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token:
            hint = ": give one with --token, token= or $RBNB_TOKEN"
            raise with_hint(Denied("this server needs a token"), hint)
        presented = hash_token(token)
        # Every hash is compared in full, so that the time taken does not show how near a guess was.
        found = [each.caller for each in self._grants if hmac.compare_digest(each.hash, presented)]
        if not found:
            raise Denied("this server does not know the token; it learns new ones when it starts")
        return found[0]
