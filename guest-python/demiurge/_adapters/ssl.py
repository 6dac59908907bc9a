"""Stands in for `_ssl`, under the standard `ssl`. A context keeps its settings, and makes no connection itself."""

import os
from collections.abc import Callable
from typing import Any, NoReturn, Self

from demiurge._adapters import tls

# urllib3 warns of, or refuses, a version that begins in any other way.
OPENSSL_VERSION = "OpenSSL 3.0.0 interface only; the host makes TLS connections"
OPENSSL_VERSION_INFO = _OPENSSL_API_VERSION = (3, 0, 0, 0, 0)
OPENSSL_VERSION_NUMBER = 0x30000000
_DEFAULT_CIPHERS = "DEFAULT"

HAS_SNI = HAS_ECDH = HAS_ALPN = HAS_TLSv1_2 = HAS_TLSv1_3 = True
HAS_NPN = HAS_SSLv2 = HAS_SSLv3 = HAS_TLSv1 = HAS_TLSv1_1 = HAS_PSK = HAS_PHA = HAS_TLS_UNIQUE = False

CERT_NONE, CERT_OPTIONAL, CERT_REQUIRED = range(3)
PROTOCOL_TLS, PROTOCOL_TLSv1, PROTOCOL_TLSv1_1, PROTOCOL_TLSv1_2 = range(2, 6)
PROTOCOL_TLS_CLIENT, PROTOCOL_TLS_SERVER = 16, 17
PROTO_MINIMUM_SUPPORTED, PROTO_MAXIMUM_SUPPORTED = -2, -1
PROTO_SSLv3, PROTO_TLSv1, PROTO_TLSv1_1, PROTO_TLSv1_2, PROTO_TLSv1_3 = range(0x300, 0x305)
HOSTFLAG_NEVER_CHECK_SUBJECT = 0x20

OP_ALL = 0x80000050
OP_NO_SSLv2 = OP_SINGLE_DH_USE = OP_SINGLE_ECDH_USE = 0
OP_LEGACY_SERVER_CONNECT, OP_ENABLE_KTLS, OP_IGNORE_UNEXPECTED_EOF = 1 << 2, 1 << 3, 1 << 7
OP_NO_TICKET, OP_NO_COMPRESSION, OP_ENABLE_MIDDLEBOX_COMPAT = 1 << 14, 1 << 17, 1 << 20
OP_CIPHER_SERVER_PREFERENCE, OP_NO_RENEGOTIATION = 1 << 22, 1 << 30
OP_NO_SSLv3, OP_NO_TLSv1, OP_NO_TLSv1_2, OP_NO_TLSv1_1, OP_NO_TLSv1_3 = (1 << bit for bit in range(25, 30))

VERIFY_DEFAULT, VERIFY_CRL_CHECK_LEAF, VERIFY_CRL_CHECK_CHAIN = 0, 0x4, 0xC
VERIFY_X509_STRICT, VERIFY_ALLOW_PROXY_CERTS = 0x20, 0x40
VERIFY_X509_TRUSTED_FIRST, VERIFY_X509_PARTIAL_CHAIN = 0x8000, 0x80000

SSL_ERROR_SSL, SSL_ERROR_WANT_READ, SSL_ERROR_WANT_WRITE, SSL_ERROR_WANT_X509_LOOKUP = range(1, 5)
SSL_ERROR_SYSCALL, SSL_ERROR_ZERO_RETURN, SSL_ERROR_WANT_CONNECT, SSL_ERROR_EOF = range(5, 9)
ALERT_DESCRIPTION_HANDSHAKE_FAILURE, ALERT_DESCRIPTION_INTERNAL_ERROR = 40, 80

_PURPOSES = [
    (129, "serverAuth", "TLS Web Server Authentication", "1.3.6.1.5.5.7.3.1"),
    (130, "clientAuth", "TLS Web Client Authentication", "1.3.6.1.5.5.7.3.2"),
]


class SSLError(OSError):
    library = reason = None


class SSLCertVerificationError(SSLError, ValueError): ...


class SSLEOFError(SSLError): ...


class SSLSyscallError(SSLError): ...


class SSLWantReadError(SSLError): ...


class SSLWantWriteError(SSLError): ...


class SSLZeroReturnError(SSLError): ...


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise SSLError(
        "a slot or tool has no TLS of its own, since the host makes HTTPS connections; "
        "use urllib.request, http.client or demiurge.http"
    )


def _accept(*args: object, **kwargs: object) -> None:
    """The host chooses its own ciphers, protocols and roots, and has its own entropy."""


class MemoryBIO:
    __init__ = _refuse


class SSLSession:
    __init__ = _refuse


def _setting(name: str, check: Callable[["_SSLContext", Any], None] = _accept) -> Any:
    """A property, because `ssl.SSLContext` sets these through the descriptors of its base."""

    def store(context: "_SSLContext", value: int) -> None:
        check(context, value)
        context._settings[name] = value

    return property(lambda context: context._settings[name], store)


def _on_check_hostname(context: "_SSLContext", value: bool) -> None:
    if value and context._settings["verify_mode"] == CERT_NONE:
        context._settings["verify_mode"] = CERT_REQUIRED


def _on_verify_mode(context: "_SSLContext", value: int) -> None:
    if value not in (CERT_NONE, CERT_OPTIONAL, CERT_REQUIRED):
        raise ValueError("verify_mode is CERT_NONE, CERT_OPTIONAL or CERT_REQUIRED")
    if value == CERT_NONE and context.check_hostname:
        raise ValueError("verify_mode cannot be CERT_NONE while check_hostname is on")


class _SSLContext:
    _settings: dict[str, int]
    _host_flags = 0
    has_own_roots = has_certificate = post_handshake_auth = False
    sni_callback = None

    check_hostname = _setting("check_hostname", _on_check_hostname)
    verify_mode = _setting("verify_mode", _on_verify_mode)
    maximum_version = _setting("maximum_version")
    minimum_version = _setting("minimum_version")
    options = _setting("options")
    protocol = _setting("protocol")
    verify_flags = _setting("verify_flags")

    set_ciphers = set_default_verify_paths = set_ecdh_curve = load_dh_params = _set_alpn_protocols = _accept
    _wrap_socket = _wrap_bio = cert_store_stats = get_ca_certs = get_ciphers = session_stats = _refuse

    def __new__(cls, protocol: int) -> Self:
        context = super().__new__(cls)
        is_client = protocol == PROTOCOL_TLS_CLIENT
        context._settings = {
            "check_hostname": is_client,
            "verify_mode": CERT_REQUIRED if is_client else CERT_NONE,
            "maximum_version": PROTO_MAXIMUM_SUPPORTED,
            "minimum_version": PROTO_TLSv1_2,
            "options": OP_ALL | OP_NO_SSLv3 | OP_NO_COMPRESSION,
            "protocol": protocol,
            "verify_flags": VERIFY_X509_TRUSTED_FIRST,
        }
        return context

    def load_verify_locations(self, cafile: object = None, capath: object = None, cadata: object = None) -> None:
        if cafile is None and capath is None and cadata is None:
            raise TypeError("give one of cafile, capath and cadata")
        self.has_own_roots |= tls.are_own_roots(cafile, capath, cadata)

    def load_cert_chain(self, certfile: object, keyfile: object = None, password: object = None) -> None:
        self.has_certificate = True


def txt2obj(txt: str | int, name: bool = False) -> tuple[int, str, str, str]:
    for purpose in _PURPOSES:
        if txt in purpose:
            return purpose
    raise ValueError(f"unknown object {txt!r}")


def get_default_verify_paths() -> tuple[str, str, str, str]:
    return "SSL_CERT_FILE", "/etc/ssl/cert.pem", "SSL_CERT_DIR", "/etc/ssl/certs"


def RAND_bytes(n: int, /) -> bytes:
    return os.urandom(n)


def RAND_status() -> bool:
    return True


nid2obj = txt2obj
RAND_add = _accept
