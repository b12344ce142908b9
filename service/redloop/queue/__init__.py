"""Jobs, their leases, and the broker that announces them."""
