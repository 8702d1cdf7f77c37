"""Loading and checking TLS certificates and keys from PEM files, for gRPC and for `ssl`."""

import base64
import os
import re
import ssl
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NoReturn

import grpc

from rbnb.model.errors import InvalidArgument

# The kinds of key that gRPC can use, each with the DER bytes that identify it in a certificate.
# With any other kind, gRPC's handshakes fail without saying why. An authority's key only signs, so
# a few more kinds work there.
_OWN_KEYS = {
    "RSA": "06092a864886f70d010101",
    "P-256": "06072a8648ce3d020106082a8648ce3d030107",
    "P-384": "06072a8648ce3d020106052b81040022",
}
_AUTHORITY_KEYS = _OWN_KEYS | {
    "P-224": "06072a8648ce3d020106052b81040021",
    "P-521": "06072a8648ce3d020106052b81040023",
    "Ed25519": "302a300506032b6570",
}
_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----([^-]*)-----END")


@dataclass(frozen=True, slots=True)
class TLS:
    """How a client encrypts its connection. Each of these is the path of a PEM file.

    Attributes
    ----------
    ca : path, optional
        The authority that vouches for the server, or the server's own self-signed certificate.
        By default, the public authorities.
    certificate, key : path, optional
        The client's own certificate and private key, for a server that asks for them.
    """

    ca: str | os.PathLike[str] | None = None
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None


def channel_credentials(tls: TLS) -> Any:
    ca, certificate, key = _read_for_grpc(tls)
    return grpc.ssl_channel_credentials(ca, key, certificate)


def server_credentials(tls: TLS) -> Any:
    """Return a gRPC server's credentials. With a `ca`, clients need a certificate signed by it."""
    ca, certificate, key = _read_for_grpc(tls)
    return grpc.ssl_server_credentials([(key, certificate)], ca, require_client_auth=bool(ca))


def client_context(tls: TLS) -> ssl.SSLContext:
    """Return an `ssl` context, for a connection that is not gRPC's, such as the one to NATS."""
    _read(tls)
    ca, certificate, key = _paths(tls)
    context = ssl.create_default_context(cafile=ca)
    # From Python 3.13 on, the default refuses an authority as `openssl req -x509` makes it, for
    # lack of a key usage. gRPC accepts it. The chain, the dates and the name are still checked.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


def _read_for_grpc(tls: TLS) -> list[bytes | None]:
    """Read the files as `_read` does, and also refuse kinds of key that gRPC cannot use."""
    ca, certificate, _ = contents = _read(tls)
    if certificate:
        own, *issuers = _certificates_in(certificate)
        _check_key(f"the key of {tls.certificate}", [own], _OWN_KEYS)
        for issuer in issuers:
            _check_key(f"the key of an authority in {tls.certificate}", [issuer], _AUTHORITY_KEYS)
    if ca:
        _check_key(f"the key of the authority {tls.ca}", _certificates_in(ca), _AUTHORITY_KEYS)
    return contents


def _certificates_in(pem: bytes) -> list[bytes]:
    return [base64.b64decode(text) for text in _CERTIFICATE.findall(pem)]


def _check_key(what: str, certificates: list[bytes], kinds: dict[str, str]) -> None:
    """Require one certificate with a usable key. A bundle may hold others that are never needed."""
    if not any(bytes.fromhex(mark) in each for mark in kinds.values() for each in certificates):
        raise InvalidArgument(
            f"gRPC cannot use {what}, which is none of {', '.join(kinds)}:"
            " make a new one, as with `openssl req -newkey rsa:3072`"
        )


def _paths(tls: TLS) -> list[Path | None]:
    return [Path(each).expanduser() if each else None for each in astuple(tls)]


def _read(tls: TLS) -> list[bytes | None]:
    """Return the contents of the authority, the certificate and the key, after checking them.

    They are checked here because gRPC would fail only later, and without saying why.
    """
    if bool(tls.certificate) != bool(tls.key):
        raise InvalidArgument("TLS needs a certificate and its key together")
    ca, certificate, key = paths = _paths(tls)
    try:
        contents = [path.read_bytes() if path else None for path in paths]
    except OSError as error:
        raise InvalidArgument(f"cannot read {error.filename} for TLS: {error.strerror}") from None

    def encrypted() -> NoReturn:
        raise InvalidArgument(f"the TLS key {key} has a passphrase, which rbnb cannot use")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for path in filter(None, (ca, certificate)):
        try:
            context.load_verify_locations(path)
        except ssl.SSLError:
            raise InvalidArgument(f"{path} is not a certificate in PEM form") from None
    if certificate and key:
        try:
            context.load_cert_chain(certificate, key, encrypted)
        except ssl.SSLError as error:
            if str(error.reason).endswith(("_TOO_SMALL", "_TOO_WEAK")):
                raise InvalidArgument(
                    f"{certificate} has a key or a signature that is too weak for TLS"
                ) from None
            raise InvalidArgument(f"{key} is not the PEM key of {certificate}") from None
    return contents
