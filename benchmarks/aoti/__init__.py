"""Compiles models with and without the series, and times the packages in turns."""
