"""Progress that outlives the process."""

from dataclasses import dataclass
from typing import Protocol

from thetakit.core import ranks
from thetakit.core.state import Tree


class Store(Protocol):
    def read(self, name: str) -> Tree | None: ...

    def write(self, name: str, tree: Tree) -> None: ...

    def discard(self, name: str) -> None: ...


@dataclass(frozen=True)
class Checkpoints:
    """Where one fit keeps its progress. Without a store, as on every rank but 0, nothing is written."""

    store: Store | None = None
    # Tells the checkpoints of this fit from those of the job's other fits.
    fit: str = ""

    @property
    def are_kept(self) -> bool:
        return self.store is not None

    def of_fit(self, name: str) -> "Checkpoints":
        return Checkpoints(self.store, name)

    def keep(self, name: str, tree: Tree) -> None:
        if self.store:
            self.store.write(f"{self.fit}-{name}", tree)

    def restore(self, name: str) -> Tree | None:
        """What was kept under `name`, the same on every rank."""
        return ranks.broadcast(self.store.read(f"{self.fit}-{name}") if self.store else None)

    def discard(self, name: str) -> None:
        if self.store:
            self.store.discard(f"{self.fit}-{name}")


NO_CHECKPOINTS = Checkpoints()
