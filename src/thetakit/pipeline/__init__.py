"""Internal: the steps from files to a run, written once for every kind. `training.train` takes them in order."""
