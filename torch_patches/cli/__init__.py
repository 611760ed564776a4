"""The ``torch-patches`` command: its arguments and its output."""
