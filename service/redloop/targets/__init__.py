"""Talking to a target: what is sent, how it travels, and what the reply means."""
