#!/usr/bin/env python3
"""The same as `benchmark.py import`."""

from benchmark import main


main("import")
