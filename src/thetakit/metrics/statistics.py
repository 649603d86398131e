"""What the rest of thetakit needs of the metrics: each one as a `Statistic` that knows its own sampling error."""

from thetakit.metrics._amounts import gini_index, mean_gamma_deviance, mean_tweedie_deviance
from thetakit.metrics._areas import Area, area
from thetakit.metrics._checks import SUM_TOLERANCE, numbers, paired
from thetakit.metrics._counts import CountRatio, Outcomes
from thetakit.metrics._grades import share_within_one, weighted_kappa
from thetakit.metrics._intervals import ends
from thetakit.metrics._labels import conventional_positive, encode, opposite, positive_code
from thetakit.metrics._probability import mean_log_loss, share_in_top
from thetakit.metrics._ranking import Ranking
from thetakit.metrics._regression import mean_error
from thetakit.metrics._sampling import Sampling, time_blocks
from thetakit.metrics._statistic import Mean, Share, Statistic, effective_size, wilson
from thetakit.metrics._temperature import fit_temperature
from thetakit.metrics._top_n import list_statistics

__all__ = [
    "SUM_TOLERANCE",
    "Area",
    "CountRatio",
    "Mean",
    "Outcomes",
    "Ranking",
    "Sampling",
    "Share",
    "Statistic",
    "area",
    "conventional_positive",
    "effective_size",
    "encode",
    "ends",
    "fit_temperature",
    "gini_index",
    "list_statistics",
    "mean_error",
    "mean_gamma_deviance",
    "mean_log_loss",
    "mean_tweedie_deviance",
    "numbers",
    "opposite",
    "paired",
    "positive_code",
    "share_in_top",
    "share_within_one",
    "time_blocks",
    "weighted_kappa",
    "wilson",
]
