"""The patches for use without this package: mails, their tests, and a patched wheel."""
