"""A factorisation machine over ids and side features, as a ratings model."""

import numpy as np
import pandas as pd
from scipy import sparse

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.seeds import resolve_seed
from thetakit.core.state import FitSummary
from thetakit.data.id_codes import encode, extended, positions
from thetakit.data.label_lists import TAG_SEPARATOR, has_tags
from thetakit.factor._fm_fitting import MachineSettings, Samples
from thetakit.factor._fm_frames import fit_encoding
from thetakit.factor._hold_out import HoldOut
from thetakit.factor._objectives import pair_terms
from thetakit.factor._pairs import Coded
from thetakit.factor._rows import Rows
from thetakit.factor.recommender import Recommender


class FMRecommender(MachineSettings, Recommender):
    """`FMRegressor` on the user's id and features beside the item's; see it for the settings.

    user_features, item_features: frames indexed by id, of numbers, categories, or tags such as "Comedy|Drama". An id
        that has features but no ratings is known by its features alone.

    The machine splits exactly into a part for each user, a part for each item and their dot product, so it predicts
    and recommends like the other ratings models, and needs the features only to fit.
    """

    saved_attributes = (*Recommender.saved_attributes, "factor_penalty_", "best_epoch_", "refit_settings_")

    def __init__(
        self,
        rank: int = 16,
        *,
        user_features: pd.DataFrame | None = None,
        item_features: pd.DataFrame | None = None,
        weight_penalty: float = 4.0,
        factor_penalty: float | None = None,
        occurrence_penalty: float | None = None,
        learning_rate: float | None = None,
        epochs: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        random_state: int | None = 0,
    ) -> None:
        super().__init__(
            rank,
            weight_penalty=weight_penalty,
            factor_penalty=factor_penalty,
            occurrence_penalty=occurrence_penalty,
            learning_rate=learning_rate,
            epochs=epochs,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            random_state=random_state,
        )
        self.user_features = user_features
        self.item_features = item_features

    def fit_summary(self) -> FitSummary:
        return FitSummary(self.history_, self.best_epoch_, refit_settings=self.refit_settings_)

    def _all_ids(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for what, features, rated in (("user", self.user_features, users), ("item", self.item_features, items)):
            if features is not None:
                described = _described_ids(features, what)
                missing = rated[positions(rated, described) < 0]
                if len(missing) == len(rated):
                    raise InputError(
                        f"The {what} features have ids like {listing(described[:3])}, but the ratings have "
                        f"{listing(rated[:3])}, and none match. Index the features by the ratings' {what} ids."
                    )
                if len(missing):
                    message = f"{len(missing):,} of {len(rated):,} rated {what}s have no features"
                    # A warning can end up in a report, which names no user.
                    if what == "item":
                        message += f": {listing(missing, 4)}"
                    warn("missing-features", f"{message}. They are known by their ratings alone.", count=len(missing))
                rated = extended(rated, described)
            found.append(rated)
        return found[0], found[1]

    def _learn(self, by_user: Rows, validation: Coded | None, hold_out: HoldOut | None) -> None:
        users = _describe(self.users_, self.user_features, "user")
        items = _describe(self.items_, self.item_features, "item")

        def samples(ratings: Coded) -> Samples:
            return Samples.of(sparse.hstack([users[ratings.users], items[ratings.items]], "csr"), ratings.values)

        train = samples(Coded(by_user.row_of_each, by_user.columns, by_user.values))
        held = None if validation is None else samples(validation)
        machine = self._fit_machine(train, held, hold_out, False, resolve_seed(self.random_state))
        parts = []
        for side, columns in ((users, slice(users.shape[1])), (items, slice(users.shape[1], None))):
            known, factors = side[:-1].astype(float), machine.factors[columns]
            parts += [known @ factors, known @ machine.weights[columns] + pair_terms(known, factors)]
        P, user_biases, Q, item_biases = parts
        self._set_parameters(P, user_biases + machine.intercept, Q, item_biases)
        self.factor_penalty_, self.best_epoch_ = machine.tuning.factor_penalty, machine.outcome.best_epoch
        self.refit_settings_ = machine.refit_settings
        self.noise_variance_ = machine.outcome.loss * self.scale_**2
        self.history_ = machine.outcome.history("rmse", lambda loss: self.scale_ * loss**0.5)


def _described_ids(features: pd.DataFrame, what: str) -> np.ndarray:
    if not isinstance(features, pd.DataFrame) or features.empty:
        raise InputError(f"{what}_features must be a DataFrame indexed by id, with at least one row and column.")
    codes, ids = encode(features.index, what)
    if len(ids) < len(codes):
        repeated = ids[np.bincount(codes) > 1]
        raise InputError(f"The {what} features have several rows for {listing(repeated, 4)}. Keep one for each id.")
    return ids


def _describe(ids: np.ndarray, features: pd.DataFrame | None, what: str) -> sparse.csr_array:
    """A row for each id, its own column and then its features; and a last, empty row for unknown ids."""
    parts = [sparse.eye_array(len(ids) + 1, len(ids))]
    if features is not None:
        encoded = _encoded(features.reset_index(drop=True))
        rows = positions(_described_ids(features, what), ids)
        placing = sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (len(ids) + 1, len(rows)))
        parts.append((placing @ encoded).sorted_indices())
    return sparse.hstack(parts, "csr", np.float32)


def _encoded(features: pd.DataFrame) -> sparse.csr_array:
    tagged = [name for name in features if has_tags(features[name])]
    plain = features.drop(columns=tagged)
    parts = [] if plain.empty else [fit_encoding(plain)[1]]
    for name in tagged:
        tags = features[name].dropna().astype(str).str.split(TAG_SEPARATOR).explode()
        tags = tags.str.normalize("NFKC").str.strip().str.casefold()
        rows, (codes, distinct) = tags.index.to_numpy(), pd.factorize(tags)
        # A row's tags share the weight of one feature.
        weights = np.bincount(rows)[rows] ** -0.5
        parts.append(sparse.csr_array((weights, (rows, codes)), (len(features), len(distinct))))
    return sparse.hstack(parts, "csr")
