"""The same as `benchmark.py passes`."""

from benchmark import main


main("passes")
