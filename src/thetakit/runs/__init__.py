"""Internal: the versioned run folder."""
