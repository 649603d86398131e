"""A saved run behind HTTP. This needs the extra `serve`."""

from thetakit.serve._app import create_app
from thetakit.serve._server import serve

__all__ = ["create_app", "serve"]
