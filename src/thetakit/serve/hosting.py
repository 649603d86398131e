"""Running a web application on a port: the socket, the guards, the time limits and the page's files."""

import asyncio
import socket
from collections.abc import Collection
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.h11_impl import H11Protocol, RequestResponseCycle

from thetakit.core.checks import check_number
from thetakit.core.errors import InputError
from thetakit.serve import guards

# How long the requests under way may go on after Ctrl-C or SIGTERM.
STOP_SECONDS = 5

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
    "base-uri 'none'; frame-ancestors 'none'"
)


def listen(host: str, port: int) -> socket.socket:
    """Call this before any slow work, so that a port in use is told at once. Port 0 takes any free one."""
    check_number("--port", port, at_least=0, at_most=65_535, whole=True)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, _, _, _, address = found[0]
        bound = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        change = "--host" if isinstance(error, socket.gaierror | UnicodeError) else "--port"
        raise InputError(f"Cannot listen on {host} at port {port}: {error}. Choose another {change}.") from None
    # asyncio turns off Nagle's algorithm only on sockets that name their protocol. With it, each answer waits 40 ms.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"


def run_server(
    app: ASGIApp, listener: socket.socket, hosts: Collection[str] | None = (), host_advice: str = ""
) -> None:
    """Answer requests until Ctrl-C, but none from the pages of other sites.

    `hosts` are the names to answer as, beside localhost; None allows any. `host_advice` ends the refusal of another.
    """
    app = guards.OwnPagesOnly(app, hosts or ())
    if hosts is not None:
        app = guards.KnownHostsOnly(app, hosts, host_advice)
    config = uvicorn.Config(
        app, http=_TimedConnection, ws="none", log_level="warning", timeout_graceful_shutdown=STOP_SECONDS + 1
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def add_page(app: FastAPI, html: str, package: str) -> None:
    """Show `html` at `/`, and the folder `static` of `package` at `/static`. The page may load nothing else."""
    # The name of a file or folder in it need not be valid Unicode.
    content = html.encode(errors="replace")

    @app.get("/", include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(content, headers={"Content-Security-Policy": _PAGE_POLICY})

    app.mount("/static", _PageFiles(packages=[(package, "static")]))


class _PageFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        # Another release, or another command, may have had this port before.
        response.headers["Cache-Control"] = "no-cache"
        # Python takes the type from Windows' registry, which may say text/plain. Browsers then refuse a module.
        if path.endswith(".js"):
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response


class _TimedConnection(H11Protocol):
    """uvicorn would wait for ever for a request's headers, and end a stalled request with a traceback."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()

    def on_response_complete(self) -> None:
        self._request_timer.cancel()
        self._expect_request()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._request_timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(STOP_SECONDS, self.transport.abort)

    def _expect_request(self) -> None:
        self._request_timer = self.loop.call_later(guards.READ_SECONDS, self._close_if_still_at, self.cycle)

    def _close_if_still_at(self, last_request: RequestResponseCycle | None) -> None:
        if self.cycle is last_request:
            self.transport.close()
