"""Other attacks, each given a radius search and reaching the target only through an `Oracle`."""
