"""Internal: bytes to arrays and frames. Nothing here knows a model."""
