"""Tables: one row a sample, with a column to predict."""
