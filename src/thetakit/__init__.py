"""From your files to a trained parametric model and an evaluation you can trust."""
