"""Find out which patches a torch still needs, by running their tests."""
