"""Compare exported programs with the eager model that they came from.

``api`` does so in this process, and imports torch. ``runner`` has a script do so on
stock torch and with the series, and does not.
"""
