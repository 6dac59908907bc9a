"""Runs `http.client`, and so `urllib.request`, over the host's HTTP import, HTTPS included."""

import http.client
import io
import sys
from typing import Any

from wit_world.imports.http import Response

from demiurge._adapters import tls
from demiurge._clients.http import exchange, header_message
from demiurge._host import CapabilityDenied

# The host frames the request itself.
_FRAMING = {"connection", "content-length", "host", "transfer-encoding"}


class _Wire:
    """Stands where the socket would: it collects what the connection writes, and sends it when a response is wanted."""

    def __init__(self, origin: str, timeout: float | None) -> None:
        self._origin, self._timeout = origin, timeout
        self._written = bytearray()

    def sendall(self, data: bytes) -> None:
        self._written += data

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def close(self) -> None:
        pass

    def makefile(self, mode: str) -> io.BytesIO:
        head, _, body = bytes(self._written).partition(b"\r\n\r\n")
        self._written.clear()
        first, *lines = head.decode("latin-1").split("\r\n")
        method, target, _ = first.split(" ")
        headers = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
        if any(name.lower() == "transfer-encoding" for name, _ in headers):
            body = _unchunked(body)
        url = self._origin + target if target.startswith(("/", "?")) else target
        self.reply: Response = exchange(
            method, url, [header for header in headers if header[0].lower() not in _FRAMING], body, self._timeout
        )
        return io.BytesIO(self.reply.body)


def _unchunked(chunked: bytes) -> bytes:
    stream, chunks = io.BytesIO(chunked), []
    while size := int(stream.readline().strip() or b"0", 16):
        chunks.append(stream.read(size))
        stream.readline()
    return b"".join(chunks)


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        self.fp = io.BytesIO()  # type: ignore[assignment]  # For `close`, should the request fail.
        super().__init__(sock, *args, **kwargs)
        self._reply: Response = sock.reply

    def begin(self) -> None:
        reply = self._reply
        self.code = self.status = reply.status
        self.reason, self.version = reply.reason, 11
        self.headers = self.msg = header_message(reply.headers)
        self.length, self.chunked, self.will_close = len(reply.body), False, True


def _connect(connection: Any) -> None:
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    host = f"[{connection.host}]" if ":" in connection.host else connection.host
    timeout = connection.timeout if isinstance(connection.timeout, int | float) else None
    connection.sock = _Wire(f"{scheme}://{host}:{connection.port}", timeout)


class HTTPSConnection(http.client.HTTPConnection):
    default_port = http.client.HTTPS_PORT

    def __init__(self, host: str, port: int | None = None, *, context: object = None, **options: Any) -> None:
        super().__init__(host, port, **options)
        if context is None and (ssl := sys.modules.get("ssl")):
            # Replacing this function is the usual way to turn verification off for a whole program.
            context = ssl._create_default_https_context()
        tls.warn_of(context)


def install() -> None:
    http.client.HTTPConnection.connect = _connect  # type: ignore[method-assign, assignment]
    http.client.HTTPConnection.response_class = _Response
    vars(http.client).update(HTTPSConnection=HTTPSConnection, _create_https_context=lambda version: None)

    # It defines `HTTPSHandler` only if `HTTPSConnection` exists when it is first imported.
    from urllib import error, request

    stock = request.AbstractHTTPHandler.do_open

    def do_open(self: Any, *args: Any, **kwargs: Any) -> http.client.HTTPResponse:
        """urllib expects a connection to fail while the request is written, and wraps only those errors."""
        try:
            return stock(self, *args, **kwargs)
        except (CapabilityDenied, TimeoutError, error.URLError):
            raise
        except OSError as cause:
            raise error.URLError(cause) from None

    request.AbstractHTTPHandler.do_open = do_open  # type: ignore[method-assign]
    request.install_opener(request.build_opener())
