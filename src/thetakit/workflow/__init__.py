"""Internal: one short module a data kind, over shared steps."""
