"""Labelled sequences in any of their formats."""
