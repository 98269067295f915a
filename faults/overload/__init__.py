"""Loads that once exhausted a server. Each module's `case_*` functions are found by name."""
