"""Certificates, from PEM files to gRPC's credentials."""

import os
import ssl
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, NoReturn

import grpc

from rbnb.model.errors import InvalidArgument


@dataclass(frozen=True, slots=True)
class TLS:
    """How a client encrypts its connection. Each of these is the path of a PEM file.

    Attributes
    ----------
    ca : path, optional
        The authority that vouches for the server, or the server's own self-signed certificate.
        By default, the public authorities.
    certificate, key : path, optional
        The client's own, for a server that asks for one.
    """

    ca: str | os.PathLike[str] | None = None
    certificate: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None


def channel_credentials(tls: TLS) -> Any:
    ca, certificate, key = _read(tls)
    return grpc.ssl_channel_credentials(ca, key, certificate)


def server_credentials(tls: TLS) -> Any:
    """With a `ca`, every client must show a certificate from it."""
    ca, certificate, key = _read(tls)
    return grpc.ssl_server_credentials([(key, certificate)], ca, require_client_auth=bool(ca))


def client_context(tls: TLS) -> ssl.SSLContext:
    """For a link that is not gRPC's."""
    _read(tls)
    ca, certificate, key = (each and Path(each).expanduser() for each in astuple(tls))
    context = ssl.create_default_context(cafile=ca)
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


def _read(tls: TLS) -> list[bytes | None]:
    """Checked here, since gRPC would fail later, and without saying why."""
    if bool(tls.certificate) != bool(tls.key):
        raise InvalidArgument("TLS needs a certificate and its key together")
    paths = [
        Path(each).expanduser() if each else None for each in (tls.ca, tls.certificate, tls.key)
    ]
    ca, certificate, key = paths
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
        except ssl.SSLError:
            raise InvalidArgument(f"{key} is not the PEM key of {certificate}") from None
    return contents
