"""Parse, match, merge and write diffs and mails. It knows nothing of torch."""
