"""Families by name, the choice of one for a target, and the negative binomial's theta."""

from collections.abc import Callable

import numpy as np

from thetakit.core.errors import InputError, unknown_name
from thetakit.linear._distributions import Bernoulli, Family, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie
from thetakit.linear._links import Linked, links_of

__all__ = [
    "Bernoulli",
    "Family",
    "Gamma",
    "Gaussian",
    "NegativeBinomial",
    "Poisson",
    "Tweedie",
    "as_family",
    "choose_family",
    "family_for",
    "needs_positive_targets",
    "rival_families",
    "settle_theta",
]

_BY_NAME: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Bernoulli(), Poisson(), Gamma(), Tweedie(), NegativeBinomial())
}
_BY_NAME |= {"normal": Gaussian(), "binomial": Bernoulli(), "negbin": NegativeBinomial()}
# At the upper end, the negative binomial is Poisson's family for any purpose.
_LOG_THETA_RANGE = (np.log(1e-4), np.log(1e6))
_LEAST_VARIATION = 0.2
# Poisson's own family is for counts, and takes their variance for granted.
_NEARLY_POISSON = 1.1


def as_family(
    family: Family | str, power: float | None = None, theta: float | None = None, link: str | None = None
) -> Family:
    """The family of that name. `power` is Tweedie's, and `theta` the negative binomial's."""
    if not isinstance(family, Family):
        name = str(family).lower().replace("_", "-").replace(" ", "-")
        if name not in _BY_NAME:
            raise unknown_name("family", family, [*_BY_NAME, "auto"])
        family = _BY_NAME[name]
    base, link = family.base, link or family.link_name
    if power is not None:
        if not isinstance(base, Tweedie):
            raise InputError("power applies to family='tweedie' only. Leave it out.")
        base = Tweedie(power)
    if theta is not None:
        if not isinstance(base, NegativeBinomial):
            raise InputError("theta applies to family='negative-binomial' only. Leave it out.")
        base = NegativeBinomial(theta)
    if link == base.link_name:
        return base
    if link not in links_of(base):
        raise unknown_name(f"link for the {base.name} family called", link, links_of(base))
    return Linked(base, link)


def family_for(
    y: np.ndarray, family: Family | str, power: float | None, theta: float | None, link: str | None
) -> Family:
    """The family that an estimator's settings name or leave to "auto", if it can give every target."""
    found = as_family(choose_family(y)[0] if family == "auto" else family, power, theta, link)
    if not (possible := found.supports(y)).all():
        at = possible.argmin()
        raise InputError(f"y is {y[at]:g} at position {at}, but a {found.name} target must be {found.support}.")
    if isinstance(found, Linked) and isinstance(found.base, Gaussian) and y.mean() <= 0:
        raise InputError(f"The {found.link_name} link needs targets whose mean is above zero. Leave link out.")
    return found


def needs_positive_targets(family: Family | str) -> bool:
    found = family if isinstance(family, Family) else _BY_NAME.get(str(family), Gaussian())
    return not isinstance(found.base, Gaussian | Bernoulli)


def choose_family(y: np.ndarray, has_exposure: bool = False) -> tuple[Family, str]:
    """The family that is usual for such targets, and what they are."""
    whole, deviation = bool((y == np.round(y)).all()), y.std()
    if has_exposure and whole and y.max() < 1000 * max(1, np.median(y)):
        return Poisson(), "holds counts over an exposure"
    if not has_exposure and np.isin(y, (0, 1)).all():
        return Bernoulli(), "holds only 0 and 1"
    skew = np.mean((y - y.mean()) ** 3) / (deviation or 1) ** 3
    # Counts start low and vary at least about as much as Poisson's law says; grades vary less.
    # Counts that vary far more have a long right tail; marks out of 100 do not.
    spread_fits = deviation**2 >= y.mean() / 2 and (deviation**2 < 2 * y.mean() or skew > 0.2)
    if whole and 0 <= y.min() <= 20 and y.max() < 10_000 and spread_fits:
        return Poisson(), "holds counts"
    if has_exposure or (y.min() >= 0 and skew > 2):
        if y.min() > 0:
            return Gamma(), "holds positive amounts"
        return Tweedie(), "holds positive amounts and zeros"
    return Gaussian(), "holds measurements"


def rival_families(y: np.ndarray, usual: Family) -> list[Family]:
    """The others that may suit these targets better, which only validation can tell."""
    # Where the targets hardly vary beside their mean, adding to it and multiplying it come to the same.
    if isinstance(usual, Bernoulli) or y.min() < 0 or y.std() <= _LEAST_VARIATION * y.mean():
        return []
    if isinstance(usual, Poisson | Tweedie):
        return [Gaussian()]
    # Errors that grow about as the square root of the mean, as the mean itself, and not at all.
    families = [Tweedie(_NEARLY_POISSON), Gamma(), Gaussian()] if y.min() > 0 else [Tweedie(), Gaussian()]
    return [family for family in families if family != usual]


def settle_theta(
    family: Family, fit: Callable[[Family], np.ndarray], y: np.ndarray, weights: np.ndarray | None, rounds: int = 25
) -> Family:
    """`family` with the likeliest theta, found by turns with the means that `fit` gives for a family."""
    theta = _likeliest_theta(y, np.full(len(y), np.average(y, weights=weights)), weights)
    for _ in range(rounds):
        means = fit(as_family(family, theta=theta))
        last, theta = theta, _likeliest_theta(y, means, weights)
        if abs(np.log(theta / last)) < 1e-6:
            break
    return as_family(family, theta=theta)


def _likeliest_theta(y: np.ndarray, means: np.ndarray, weights: np.ndarray | None) -> float:
    from scipy import optimize  # Slow to import, and needed by no prediction.

    means = np.maximum(means, 1e-300)

    def loss(log_theta: float) -> float:
        return -float(np.average(NegativeBinomial(np.exp(log_theta)).log_probability(y, means), weights=weights))

    return float(np.exp(optimize.minimize_scalar(loss, bounds=_LOG_THETA_RANGE, options={"xatol": 1e-7}).x))
