"""gramfit beside its peers: run `python -m bench --help`, and see docs/benchmarks.md."""
