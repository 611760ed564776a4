"""What a running program can ask about the torch that it imported."""
