"""Recurrent cells, and the estimators for sequences and series that are built on them."""
