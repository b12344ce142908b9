"""What crosses the product's edge, shared by the command line, the API and the client. Pydantic only."""
