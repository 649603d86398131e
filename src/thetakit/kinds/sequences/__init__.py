"""Recordings and short texts, each with one class."""
