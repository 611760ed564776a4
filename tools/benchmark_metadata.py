"""The same as `benchmark.py metadata`."""

from benchmark import main


main("metadata")
