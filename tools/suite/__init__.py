"""The parts of tools/compare_suite.py."""
