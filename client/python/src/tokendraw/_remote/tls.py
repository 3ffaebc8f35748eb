"""TLS settings, and the files behind them."""

from __future__ import annotations

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from tokendraw._core.errors import InvalidArgumentError

Pems = tuple[bytes | None, bytes | None, bytes | None]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files. When they change, new connections use what they then hold."""

    ca: str | os.PathLike[str] | None = None
    """The authorities that may have signed the server's certificate; by default, gRPC's."""
    cert: str | os.PathLike[str] | None = None
    """The client's certificate chain, for mutual TLS."""
    key: str | os.PathLike[str] | None = None
    """The unencrypted private key of `cert`."""
    server_name: str | None = None
    """The name to expect in the server's certificate, if not the address's host."""


def read_pems(tls: Tls) -> Pems:
    """The authorities, the key and the chain, in the order that gRPC takes them."""
    try:
        ca, key, cert = (
            None if path is None else Path(path).read_bytes()
            for path in (tls.ca, tls.key, tls.cert)
        )
    except OSError as error:
        raise InvalidArgumentError(f"tls: {error}") from None
    return ca, key, cert


def check_files(tls: Tls) -> None:
    """gRPC would take a broken file, or half of a rotation, and only fail to connect."""
    if (tls.cert is None) != (tls.key is None):
        raise InvalidArgumentError("tls: give both cert and key, or neither")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    problem = f"{tls.ca} holds no PEM certificate"
    try:
        if tls.ca is not None:
            context.load_verify_locations(tls.ca)
        problem = f"{tls.cert} and {tls.key} are not a PEM certificate and its unencrypted key"
        if tls.cert is not None:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise InvalidArgumentError(f"tls: {problem}: {error}") from None
