"""Commands that drive a server."""
