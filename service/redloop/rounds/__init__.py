"""The tick that drives campaigns through the core."""
