"""One module for each kind of thing under /api/v1. A viewer may read; anything more names its role."""
