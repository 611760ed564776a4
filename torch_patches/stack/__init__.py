"""Read the series, choose patches, and compute the patched texts."""
