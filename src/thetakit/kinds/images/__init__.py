"""Pictures, each with a class, several labels or a number."""
