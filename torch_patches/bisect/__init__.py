"""Find out which patches make a difference, by trying selections of them."""
