"""Internal: the HTML report, drawn from a saved run and nothing else."""
