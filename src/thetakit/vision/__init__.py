"""The mathematics of photos, on plain arrays and without torch."""
