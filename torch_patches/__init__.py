"""A patch series for PyTorch's export and Inductor, applied when torch is imported.

Python imports this file at start-up, so it stays empty. The interface is the
``torch-patches`` command and the ``TORCH_PATCHES`` environment variables.
"""
