"""Listening on a port."""

import os
import socket
from contextlib import suppress
from typing import Any

import uvicorn
from fastapi import FastAPI

from thetakit.api.run import Run
from thetakit.core.checks import check_number
from thetakit.core.errors import InputError, warn
from thetakit.core.progress import say
from thetakit.serve._app import create_app
from thetakit.serve._guards import LoopbackNamesOnly, is_loopback

# Each waiting request holds its upload in memory. Past this many connections the answer is 503.
MOST_CONNECTIONS = 128


def serve(run: Run | str | os.PathLike[str], host: str = "127.0.0.1", port: int = 8000, **options: Any) -> None:
    """Answer requests until Ctrl-C. Port 0 takes any free one. `options` are those of `create_app`."""
    with _bound_socket(host, port) as listener:
        app = create_app(run, **options)
        address, port = listener.getsockname()[:2]
        if is_loopback(address):
            app.add_middleware(LoopbackNamesOnly)
        else:
            warn("open-server", f"Anyone who can reach {host} can use the model: the server has no passwords.")
        shown = f"[{address}]" if ":" in address else address
        say(f"Serving at http://{shown}:{port}/ until Ctrl-C.")
        with suppress(KeyboardInterrupt):
            _server(app).run([listener])


def _bound_socket(host: str, port: int) -> socket.socket:
    """Bound before the model loads, so that a port in use is told at once."""
    check_number("--port", port, at_least=0, at_most=65_535, whole=True)
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, _, _, _, address = found[0]
        bound = socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host} at port {port}: {error}. Choose another --host or --port.") from None
    # asyncio turns off Nagle's algorithm only on sockets that name their protocol. With it, each answer waits 40 ms.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())


def _server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", limit_concurrency=MOST_CONNECTIONS, ws="none"))
