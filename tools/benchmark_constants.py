"""The same as `benchmark.py constants`."""

from benchmark import main


main("constants")
