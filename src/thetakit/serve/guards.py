"""What is checked of every request before a route sees it. Each guard is ASGI middleware."""

import asyncio
import ipaddress
import math
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# How long a client may send nothing, and the least pace that it must keep up after that long.
READ_SECONDS = 10.0
SLOWEST_BYTES_A_SECOND = 5_000
# Each request that waits for its turn holds its body in memory.
MOST_UPLOADS = 128

# Without this, the server would go on reading a body that it has refused.
_HANG_UP = {"Connection": "close"}


class UploadLimits:
    """Refuses a body that is too long (413), too slow (408) or one too many (503). Other requests always pass."""

    def __init__(self, app: ASGIApp, megabytes: float) -> None:
        self.app = app
        self.megabytes = megabytes
        self.uploads = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):
            await self.app(scope, receive, send)
        elif self.uploads >= MOST_UPLOADS:
            refusal = f"The server is busy with {MOST_UPLOADS} requests. Try again in a moment."
            await JSONResponse({"detail": refusal}, 503, {"Retry-After": "1"})(scope, receive, send)
        else:
            self.uploads += 1
            try:
                await self.app(scope, self._limited(receive, Headers(scope=scope)), send)
            finally:
                self.uploads -= 1

    def _limited(self, receive: Receive, headers: Headers) -> Receive:
        now = asyncio.get_running_loop().time
        declared = headers.get("content-length", "")
        deadline = now() + READ_SECONDS
        received = 0

        async def receive_within_limits() -> Message:
            nonlocal deadline, received
            if declared.isdecimal():
                self._check_length(float(declared))
            try:
                async with asyncio.timeout_at(None if deadline == math.inf else deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The request stalled, or came too slowly. Send it again.", _HANG_UP) from None
            length = len(message.get("body", b""))
            received += length
            self._check_length(received)
            if message.get("more_body"):
                # Bytes buy time, but never more than READ_SECONDS of it in advance.
                deadline = min(deadline + length / SLOWEST_BYTES_A_SECOND, now() + READ_SECONDS)
            else:
                deadline = math.inf
            return message

        return receive_within_limits

    def _check_length(self, length: float) -> None:
        if length > self.megabytes * 1e6:
            limit = f"this server's limit of {self.megabytes:g} MB"
            raise HTTPException(413, f"The request is larger than {limit}. Send less at a time.")


class KnownHostsOnly:
    """Answers only as localhost, as its own address and as `names`.

    Otherwise a web page could point its own name at this machine, and the browser would let it read the answers.
    """

    def __init__(self, app: ASGIApp, names: Collection[str], advice: str = "") -> None:
        self.app = app
        self.names = names
        self.advice = advice

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            name = host_name(Headers(scope=scope).get("host", ""))
            own_address, _ = scope["server"]
            if not (is_loopback(name) or name == own_address or name in self.names):
                refusal = f"This server does not answer as {name[:100]!r}. {self.advice}".strip()
                await JSONResponse({"detail": refusal}, 400)(scope, receive, send)
                return
        await self.app(scope, receive, send)


class OwnPagesOnly:
    """Refuses what a browser asks on behalf of another site's page. A link to this server may still be followed."""

    def __init__(self, app: ASGIApp, names: Collection[str]) -> None:
        self.app = app
        self.names = names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and self._is_foreign(scope["method"], Headers(scope=scope)):
            await JSONResponse({"detail": "Pages of other sites may not use this server."}, 403)(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _is_foreign(self, method: str, headers: Headers) -> bool:
        if site := headers.get("sec-fetch-site"):
            follows_a_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not follows_a_link
        # Browsers leave that header out over plain HTTP to another machine. Programs send neither.
        if origin := headers.get("origin"):
            address = origin.partition("://")[2]
            return address != headers.get("host") and host_name(address) not in self.names
        return False


def host_name(address: str) -> str:
    """The name in `NAME:PORT`, in lower case and without the brackets of IPv6. It is empty if there is none."""
    try:
        return (urlsplit(f"//{address}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
