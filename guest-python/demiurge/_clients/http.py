"""The host's HTTP import, under `demiurge.http` and the adapters for other clients."""

from collections.abc import Iterable
from http.client import HTTPMessage

from wit_world.imports import http

from demiurge._host import ask, need, text

_LONGEST_MILLISECONDS = 2**32 - 1


def start(
    method: str,
    url: str,
    headers: Iterable[tuple[str, str]],
    body: bytes,
    timeout: float | None,
    *,
    follow_redirects: bool = False,
) -> int:
    """Starts a request, and gives the operation that `http.finish` takes."""
    url = text(url, "the URL")
    need("network.fetch", url)
    sent = [(text(name, "a header's name"), text(value, f"the header {name}")) for name, value in headers]
    limit = None if timeout is None else int(min(max(timeout * 1000, 1), _LONGEST_MILLISECONDS))
    return ask(
        http.start, http.Request(text(method, "the method"), url, sent, bytes(body), limit, bool(follow_redirects))
    )


def exchange(
    method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes, timeout: float | None
) -> http.Response:
    """Sends a request and waits for its whole response. The caller follows redirects itself."""
    return ask(http.finish, start(method, url, headers, body, timeout))


def header_message(headers: Iterable[tuple[str, str]]) -> HTTPMessage:
    message = HTTPMessage()
    for name, value in headers:
        message.set_raw(name, value)
    return message
