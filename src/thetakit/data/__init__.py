"""Internal: the Dataset, its splits and the search for duplicates."""
