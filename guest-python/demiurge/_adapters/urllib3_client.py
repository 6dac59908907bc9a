"""Runs urllib3, and so requests, over the adapted `http.client`."""

import functools
import http.client
from collections.abc import Callable
from typing import Any

from demiurge._adapters import tls
from demiurge._host import CapabilityDenied


def adapt_connections(module: Any) -> None:
    """urllib3 opens its own sockets, and does its own TLS over them."""
    plain = module.HTTPConnection
    plain.connect = http.client.HTTPConnection.connect

    def __init__(self: Any, host: str, port: int | None = None, *, timeout: object = None, **given: Any) -> None:
        plain.__init__(self, host, port, timeout=timeout)
        tls.warn_of(
            given.get("ssl_context"),
            unverified=given.get("cert_reqs") in (0, "NONE", "CERT_NONE") or given.get("assert_hostname") is False,
            roots=tls.are_own_roots(*map(given.get, ("ca_certs", "ca_cert_dir", "ca_cert_data", "assert_fingerprint"))),
            certificate=bool(given.get("cert_file")),
        )

    members = {"__init__": __init__, "default_port": http.client.HTTPS_PORT, "is_verified": True}
    module.HTTPSConnection = module.VerifiedHTTPSConnection = type("HTTPSConnection", (plain,), members)


def adapt_pools(module: Any) -> None:
    """A denial is an `OSError`, which urllib3 would take for a broken connection, and try again."""
    increment = module.Retry.increment

    @functools.wraps(increment)
    def unless_denied(*args: object, error: Exception | None = None, **kwargs: object) -> object:
        _raise_denial_in(error)
        return increment(*args, error=error, **kwargs)

    module.Retry.increment = unless_denied


def adapt_requests(module: Any) -> None:
    """requests wraps each `OSError` in its own `ConnectionError`."""
    send: Callable[..., object] = module.HTTPAdapter.send

    @functools.wraps(send)
    def send_or_deny(*args: object, **kwargs: object) -> object:
        try:
            return send(*args, **kwargs)
        except OSError as error:
            _raise_denial_in(error)
            raise

    module.HTTPAdapter.send = send_or_deny


def _raise_denial_in(error: Exception | None) -> None:
    for cause in error.args if error else ():
        if isinstance(cause, CapabilityDenied):
            raise cause from None
