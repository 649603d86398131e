"""Pictures, and the layouts that sets of them come in."""
