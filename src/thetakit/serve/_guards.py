"""What is checked of every request before it is read."""

import ipaddress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class BodyLimit:
    """Answers 413 as soon as a body is declared, or turns out, to be too long."""

    def __init__(self, app: ASGIApp, megabytes: float) -> None:
        self.app, self.most_bytes = app, megabytes * 1e6
        self.refusal = f"The request is larger than this server's limit of {megabytes:g} MB. Send less at a time."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            declared = Headers(scope=scope).get("content-length", "")
            if declared.isdecimal() and float(declared) > self.most_bytes:
                raise HTTPException(413, self.refusal)
            message = await receive()
            received += len(message.get("body", b""))
            if received > self.most_bytes:
                raise HTTPException(413, self.refusal)
            return message

        await self.app(scope, counted if scope["type"] == "http" else receive, send)


class LoopbackNamesOnly:
    """A web page can point its own name at 127.0.0.1, and would then be allowed to read the answers."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not is_loopback(_without_port(Headers(scope=scope).get("host", ""))):
            refusal = "This server answers only as localhost. To reach it by another name, start it with --host."
            await JSONResponse({"detail": refusal}, 400)(scope, receive, send)
        else:
            await self.app(scope, receive, send)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
