"""Internal: scoring, cross-validation, search, calibration and robustness, for any estimator."""
