"""The parts of tools/sweep_operators.py."""
