"""Forecasting without torch: exponential smoothing, Theta and an autoregression, combined, with their intervals."""

from thetakit.forecasting.forecaster import EnsembleForecaster

__all__ = ["EnsembleForecaster"]
