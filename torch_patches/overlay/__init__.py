"""Build, verify and prune the overlay, and lead ``import torch`` to it."""
