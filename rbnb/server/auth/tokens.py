"""Who may do what. Every way into the server asks here, so this knows no protocol.

Only hashes of tokens are kept, and no message repeats what a client presented.
"""

import hashlib
import hmac
import secrets
from collections.abc import Sequence

from rbnb.model.errors import Denied, with_hint
from rbnb.model.rights import NOT_ON_SOURCES, Caller, Grant


def new_token() -> str:
    """So random that a plain, quick hash is enough to keep it by."""
    return f"rbnb_{secrets.token_urlsafe(32)}"


def hash_token(token: str) -> str:
    return f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"


class Authenticator:
    """With no grants, anyone may do anything."""

    def __init__(self, grants: Sequence[Grant]) -> None:
        self._grants = grants
        self._anyone = Caller(
            "", {"admin": ["*", "_*"], **{right: ["*"] for right in NOT_ON_SOURCES}}
        )

    def identify(self, authorization: str | None) -> Caller:
        """`authorization` is the header of that name, in gRPC as in HTTP."""
        if not self._grants:
            return self._anyone
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token:
            hint = ": give one with --token, token= or $RBNB_TOKEN"
            raise with_hint(Denied("this server needs a token"), hint)
        presented = hash_token(token)
        # Every hash is compared in full, so the time says nothing of how near a guess was.
        found = [each.caller for each in self._grants if hmac.compare_digest(each.hash, presented)]
        if not found:
            raise Denied("this server does not know the token; it learns new ones when it starts")
        return found[0]
