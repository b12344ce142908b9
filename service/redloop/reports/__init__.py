"""The files that a campaign hands on."""
