"""Makes `socket` raise. No guest has `wasi:sockets`, and a call into the absent interface could not be caught."""

import socket
from typing import NoReturn

from demiurge._host import CapabilityDenied


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise CapabilityDenied(
        "no capability opens a socket. With `network.fetch:HOST`, use urllib.request, http.client or demiurge.http"
    )


def install() -> None:
    socket.socket.__init__ = _refuse  # type: ignore[method-assign]
    for name in (
        "create_connection",
        "getaddrinfo",
        "gethostbyaddr",
        "gethostbyname",
        "gethostbyname_ex",
        "getnameinfo",
    ):
        vars(socket)[name] = _refuse
