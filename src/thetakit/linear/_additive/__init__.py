"""Fitting an additive model: its terms, their smoothing, the search for pairs, and the bands of the effects."""
