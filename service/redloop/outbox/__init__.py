"""The one way out. It alone knows limits, credentials, transport and outcomes."""
