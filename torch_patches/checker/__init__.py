"""Compares exported programs with the eager model that they came from.

``api`` does so in this process, and imports torch. ``command`` runs a script on
stock torch and with the series, and does not.
"""
