"""Internal: the functions and the class that `thetakit` offers, each of which is also a command."""
