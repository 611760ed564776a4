"""Users' own patches: take one in, fit it on the series, and store it."""
