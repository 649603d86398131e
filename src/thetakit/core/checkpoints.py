"""Progress that outlives the process. Outside `keeping_in`, nothing is kept and nothing is found."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from thetakit.core import ranks
from thetakit.core.state import Tree


class Store(Protocol):
    def read(self, name: str) -> Tree | None: ...

    def write(self, name: str, tree: Tree) -> None: ...

    def discard(self, name: str) -> None: ...


_store: ContextVar[Store | None] = ContextVar("store", default=None)
_fit: ContextVar[str] = ContextVar("fit", default="")


@contextmanager
def keeping_in(store: Store | None) -> Iterator[None]:
    """Under torchrun, only rank 0 has a store."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


@contextmanager
def of_fit(name: str) -> Iterator[None]:
    """Tell the checkpoints of this fit from those of the job's other fits."""
    token = _fit.set(name)
    try:
        yield
    finally:
        _fit.reset(token)


def are_kept() -> bool:
    return _store.get() is not None


def keep(name: str, tree: Tree) -> None:
    if store := _store.get():
        store.write(f"{_fit.get()}-{name}", tree)


def restore(name: str) -> Tree | None:
    """What was kept under `name`, the same on every rank."""
    store = _store.get()
    return ranks.broadcast(store.read(f"{_fit.get()}-{name}") if store else None)


def discard(name: str) -> None:
    if store := _store.get():
        store.discard(f"{_fit.get()}-{name}")
