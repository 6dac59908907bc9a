"""Warns of the TLS settings that a client was given and that the host, which makes the connection, does not follow."""

import warnings
from typing import Any


def are_own_roots(*sources: object) -> bool:
    """Clients name certifi's bundle unasked, and it means the public roots, which the host has too."""
    return any(source and not str(source).endswith("/certifi/cacert.pem") for source in sources)


def warn_of(context: Any = None, *, unverified: bool = False, roots: bool = False, certificate: bool = False) -> None:
    if context is not None:
        unverified = unverified or not context.verify_mode or not context.check_hostname
        roots = roots or getattr(context, "has_own_roots", False)
        certificate = certificate or getattr(context, "has_certificate", False)
    for is_asked, consequence in (
        (unverified, "verification cannot be turned off"),
        (roots, "it trusts its own roots, not the certificates that were given"),
        (certificate, "no client certificate is sent"),
    ):
        if is_asked:
            warnings.warn(f"the host makes HTTPS connections, so {consequence}", RuntimeWarning, stacklevel=2)
