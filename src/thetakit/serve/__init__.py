"""A saved run behind HTTP. `hosting` and `guards` serve any application, and know nothing of runs."""

from thetakit.serve._app import create_app, serve

__all__ = ["create_app", "serve"]
