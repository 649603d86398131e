"""Internal: files to a Dataset, one module a format."""
