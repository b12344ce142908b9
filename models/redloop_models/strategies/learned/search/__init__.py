"""Finds the next candidates on the corrected model."""
