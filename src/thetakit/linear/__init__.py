"""Linear classifiers and generalised linear models."""
