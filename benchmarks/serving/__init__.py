"""Builds full-size models for each runtime, and times them in turns."""
