"""How a fitted estimator states itself as arrays plus JSON."""

from typing import Any

# Dicts with text keys, lists, JSON scalars and NumPy arrays (of numbers or of text), nested in any way.
Tree = dict[str, Any]


class Stateful:
    """Mixin for an estimator that a run folder can hold.

    By default the state is every attribute whose name ends in an underscore. An estimator that holds other objects
    overrides both methods. The state is part of the run format: what one release wrote, every later one restores.
    """

    def saved_state(self) -> Tree:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def restore_state(self, state: Tree) -> None:
        vars(self).update({name: value for name, value in state.items() if name.endswith("_")})
