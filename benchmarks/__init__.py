"""Speed beside the peers, at equal quality. Run `python -m benchmarks --help`."""
