"""Tables in any of their formats."""
