"""Keep the overlays that are in use, and let go of those that never can be."""
