"""HTTP requests that overlap under `asyncio.gather`. They need the same `network.fetch` grant as `urllib.request`."""

from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPMessage
from urllib.parse import urlencode, urlsplit

from wit_world.imports import http

from demiurge._clients.http import header_message, start
from demiurge._host import JsonValue, ask, from_json, to_json
from demiurge._runtime import event_loop

__all__ = ["HttpError", "Response", "fetch"]


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    reason: str
    url: str
    """Where the response came from, after any redirects."""
    headers: HTTPMessage
    """Names match in any letter case."""
    body: bytes

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def text(self) -> str:
        return self.body.decode(self.headers.get_content_charset("utf-8"), errors="replace")

    def json(self) -> JsonValue:
        return from_json(self.text)

    def raise_for_status(self) -> None:
        if not self.ok:
            raise HttpError(self)


class HttpError(OSError):
    """A response with a status of 400 or more."""

    def __init__(self, response: Response) -> None:
        super().__init__(f"HTTP {response.status} {response.reason} from {urlsplit(response.url).netloc}")
        self.response = response


async def fetch(
    url: str,
    *,
    method: str | None = None,
    params: Mapping[str, object] | None = None,
    headers: Mapping[str, str] | None = None,
    body: bytes | str | None = None,
    json: JsonValue = None,
    timeout: float | None = None,
    follow_redirects: bool = True,
) -> Response:
    """Sends a request: a POST if it has a `body` or `json`, else a GET. Any status is a response, not an error."""
    sent = dict(headers or {})
    if params:
        parts = urlsplit(url)
        url = parts._replace(query="&".join(filter(None, [parts.query, urlencode(params, doseq=True)]))).geturl()
    if json is not None:
        if body is not None:
            raise ValueError("give a request `body` or `json`, not both")
        body = to_json(json)
        if not any(name.lower() == "content-type" for name in sent):
            sent["Content-Type"] = "application/json"
    content = body.encode() if isinstance(body, str) else body or b""
    method = method or ("GET" if body is None else "POST")
    operation = start(method, url, sent.items(), content, timeout, follow_redirects=follow_redirects)
    await event_loop.finished(operation)
    reply = ask(http.finish, operation)
    return Response(reply.status, reply.reason, reply.url, header_message(reply.headers), reply.body)
