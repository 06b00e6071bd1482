"""One connection's HTTP requests, read one at a time and only up to a fixed size.

A general server parses ahead, and takes chunked bodies. A few connections could then use up memory or the thread.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from http import HTTPStatus

MAX_HEAD_BYTES = 8 * 1024
MAX_BODY_BYTES = 256 * 1024  # A review has about 1 kB.
_HEADER = re.compile(rb"\r\n([\w-]+):[ \t]*([^\r]*)")


class BadRequest(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        self.status = status


# From the headers, whose names are in lower case, and the body to the JSON of the answer. It may raise BadRequest.
Handler = Callable[[Mapping[bytes, bytes], bytes], Awaitable[bytes]]


async def converse(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handle: Handler, on_bad: Callable[[], None]
) -> None:
    """Answers until the peer closes the connection, or sends a bad request."""
    with suppress(OSError, asyncio.IncompleteReadError):
        try:
            while True:
                headers, body = await _read(reader)
                await _write(writer, HTTPStatus.OK, await handle(headers, body))
                if headers.get(b"connection", b"").lower() == b"close":
                    return
        except BadRequest as error:
            on_bad()
            text = f'"expected an AdmissionReview of at most {MAX_BODY_BYTES} bytes, with a Content-Length"'
            await _write(writer, error.status, text.encode())


async def _read(reader: asyncio.StreamReader) -> tuple[dict[bytes, bytes], bytes]:
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except asyncio.LimitOverrunError:
        raise BadRequest(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE) from None
    headers = {name.lower(): value for name, value in _HEADER.findall(head)}
    if b"transfer-encoding" in headers:
        raise BadRequest(HTTPStatus.LENGTH_REQUIRED)
    if not (length := headers.get(b"content-length", b"0").strip()).isdigit():
        raise BadRequest(HTTPStatus.BAD_REQUEST)
    if len(length) > 9 or int(length) > MAX_BODY_BYTES:
        raise BadRequest(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return headers, await reader.readexactly(int(length))


async def _write(writer: asyncio.StreamWriter, status: HTTPStatus, body: bytes) -> None:
    closing = "" if status is HTTPStatus.OK else "Connection: close\r\n"
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n{closing}"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    await writer.drain()
