"""Which ready nodes start, where, and when."""
