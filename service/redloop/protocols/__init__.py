"""What a target is sent, and what its reply means."""
