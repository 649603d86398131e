"""The forecaster, and the members that it combines."""
