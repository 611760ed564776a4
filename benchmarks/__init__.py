"""The benchmarks that tools/benchmark.py runs, and what they share."""
