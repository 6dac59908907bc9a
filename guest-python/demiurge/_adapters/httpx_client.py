"""Replaces the two transports of httpx, or of httpx2, with ones over the host's HTTP import. Async requests overlap."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any

from wit_world.imports import http

from demiurge._adapters import tls
from demiurge._clients.http import start
from demiurge._host import CapabilityDenied, ask
from demiurge._runtime import event_loop


def adapt_transports(module: Any) -> None:
    byte_stream = importlib.import_module(".._content", module.__package__).ByteStream

    def begin(transport: Any, request: Any) -> int:
        if request.url.scheme == "https":
            transport._warn_of_tls()
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers.raw]
        timeout = request.extensions.get("timeout", {}).get("read")
        return start(request.method, str(request.url), headers, request.content, timeout)

    def finish(operation: int) -> Any:
        reply = ask(http.finish, operation)
        about = {"reason_phrase": reply.reason.encode(), "http_version": b"HTTP/1.1"}
        headers = [(name.encode(), value.encode()) for name, value in reply.headers]
        # As a stream, so that the client reads it and sets `elapsed`.
        return module.Response(reply.status, headers=headers, stream=byte_stream(reply.body), extensions=about)

    @contextlib.contextmanager
    def own_errors() -> Iterator[None]:
        try:
            yield
        except CapabilityDenied:
            raise
        except TimeoutError as error:
            raise module.ReadTimeout(str(error)) from None
        except OSError as error:
            raise module.ConnectError(str(error)) from None

    def __init__(self: Any, verify: object = True, cert: object = None, *args: object, **kwargs: object) -> None:
        """TLS, proxies and pools are the host's."""
        self._warn_of_tls = functools.partial(
            tls.warn_of,
            verify if hasattr(verify, "verify_mode") else None,
            unverified=verify is False,
            roots=isinstance(verify, str) and tls.are_own_roots(verify),
            certificate=bool(cert),
        )

    def handle_request(self: object, request: Any) -> Any:
        request.read()
        with own_errors():
            return finish(begin(self, request))

    async def handle_async_request(self: object, request: Any) -> Any:
        await request.aread()
        with own_errors():
            operation = begin(self, request)
            await event_loop.finished(operation)
            return finish(operation)

    for name, base, handler in (
        ("HTTPTransport", module.BaseTransport, handle_request),
        ("AsyncHTTPTransport", module.AsyncBaseTransport, handle_async_request),
    ):
        setattr(module, name, type(name, (base,), {"__init__": __init__, handler.__name__: handler}))
