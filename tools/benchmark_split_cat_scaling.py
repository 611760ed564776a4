"""The same as `benchmark.py split_cat_scaling`."""

from benchmark import main


main("split_cat_scaling")
