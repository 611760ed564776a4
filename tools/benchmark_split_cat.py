"""The same as `benchmark.py split_cat`."""

from benchmark import main


main("split_cat")
