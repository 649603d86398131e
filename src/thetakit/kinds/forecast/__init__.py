"""Dated series, to be continued."""
