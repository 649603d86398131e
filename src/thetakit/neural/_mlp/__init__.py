"""The multi-layer perceptron as an estimator for tables."""
