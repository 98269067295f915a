"""`shell` and `script`: child processes that never outlive their node."""
