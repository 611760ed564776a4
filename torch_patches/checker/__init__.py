"""Compare exported programs with the eager model that they came from.

``api`` does so in this process, and imports torch. ``process`` and ``search`` have a
script do so, through ``child``, and do not.
"""
